"""The format of addresses and keys, which two installations may exchange."""

import zlib

import pytest

from ucxlab import Error
from ucxlab.native import packing
from ucxlab.native.regions import Bounds

# A version 1 memory key: 64 writable bytes of host memory at 0x1000, and UCX's key b"key".
CONTENT = bytes.fromhex(
    "0101" + "11" * 8 + "22" * 8 + "33" * 8 + "0010000000000000400000000000000000016b6579"
)


def packed(content):
    return b"UCXL" + zlib.crc32(content).to_bytes(4, "little") + content


def test_version_1_is_read():
    unpacked = packing.unpack("memory key", packed(CONTENT))
    assert (unpacked.home, unpacked.local) == (b"\x22" * 8, None)
    assert Bounds.unpack(unpacked.body) == ((0x1000, 64, "host", True), b"key")


def test_newer_version_is_refused():
    with pytest.raises(Error, match="newer ucxlab"):
        packing.unpack("memory key", packed(b"\x02" + CONTENT[1:]))
