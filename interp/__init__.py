"""Study how language models compose skills in context.

`__init__.pyi` lists the names that are public and stay supported. They are imported on first use,
so that prompts and saved runs can be read without torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
