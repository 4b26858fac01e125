"""two_copies.py PLUGIN first|second: NIXL and the plugin, loaded first or second, each use their own UCX."""

import ctypes
import sys

from nixl_transfer import Agents


def open_plugin():
    plugin = ctypes.CDLL(sys.argv[1], ctypes.RTLD_LOCAL)
    plugin.plugin_open()
    return plugin


if sys.argv[2] == "first":
    plugin, agents = open_plugin(), Agents()
else:
    agents, plugin = Agents(), open_plugin()
for turn in range(10):
    agents.write_and_read(turn + 1)
    plugin.plugin_message(1 << 21, turn)
plugin.plugin_close()
