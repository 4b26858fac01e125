from ucxlab.cli import _script

_script()
