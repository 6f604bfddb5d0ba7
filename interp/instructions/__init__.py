"""Fine-tune on instructions of one order, and test on every other.

An instruction of order n holds n sub-instructions. `__init__.pyi` lists the names that are public
and stay supported. Except for `make` without a generator, they need the `tune` extra. They are
imported on first use, so that the command line reads this package's settings without pandas.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
