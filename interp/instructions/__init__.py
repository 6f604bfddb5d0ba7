"""Fine-tune on instructions of one order, and test on every other.

An instruction of order n holds n sub-instructions. The names in `__all__` are public and stay
supported. Except for `make` without a generator, they need the `tune` extra.
"""

from interp.instructions.describing.run import stats
from interp.instructions.making.run import make
from interp.instructions.training.run import train

__all__ = ["make", "stats", "train"]
