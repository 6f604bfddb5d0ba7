from .describing.run import stats as stats
from .making.run import make as make
from .training.run import train as train
