"""Finding and loading UCX, and what the UCP and UCT bindings share."""

from ucxlab.native.failures import Timeout, UcxError, Unsupported
from ucxlab.native.loader import Library, library, locate, symbol

__all__ = ["Library", "Timeout", "UcxError", "Unsupported", "library", "locate", "symbol"]
