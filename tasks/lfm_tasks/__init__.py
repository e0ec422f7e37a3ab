"""Write a task once, and run it on any engine.

`__init__.pyi` lists the public names. Each is imported on first use, because every `llm` command imports this package.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
