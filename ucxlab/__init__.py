"""Drive UCX from Python, trace what it does into pandas frames, and compare transports.

`__init__.pyi` lists the public names. Each is imported on first use, so that importing this package loads
neither UCX nor pandas.
"""

import lazy_loader

from ucxlab.native import probe as _probe

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# A star must not overwrite a notebook's own `trace` or `plot` with a package.
_PACKAGES = {"analysis", "datasets", "experiments", "native", "notebook", "plot", "trace", "ucp", "uct"}
__all__ = sorted(set(_names) - _PACKAGES - {"__version__"})

# The probe sees only a UCX that is loaded after it, and it is inert until one is.
_probe.install()
