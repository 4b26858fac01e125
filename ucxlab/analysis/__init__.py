"""Functions from frames to frames."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["selection"])
