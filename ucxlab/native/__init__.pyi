from .failures import Timeout as Timeout
from .failures import UcxError as UcxError
from .failures import Unsupported as Unsupported
from .installed import locate as locate
from .loader import Library as Library
from .loader import library as library
from .loader import symbol as symbol
