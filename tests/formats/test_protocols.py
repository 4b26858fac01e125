"""`read_protocols`, on the tables that each version of UCX prints."""

import itertools
from pathlib import Path

import pandas as pd
import pytest
from support import run
from support.ucx_builds import VERSIONS, build

import ucxlab

FIXTURES = Path(__file__).with_name("fixtures")
USED = (FIXTURES / "protocols-1.22-used.txt").read_text()
TABLES = [line for line in USED.splitlines() if line.startswith("[")]


@pytest.fixture
def read(tmp_path):
    def read(lines):
        (tmp_path / "log").write_text("\n".join(lines))
        return ucxlab.read_protocols(tmp_path / "log")

    return read


def rows(frame, *columns):
    return [tuple(None if pd.isna(cell) else cell for cell in row) for row in frame[list(columns)].values]


@pytest.mark.parametrize(("version", "pid"), [("1.21", 16637), ("1.22", 16640)])
def test_both_layouts_with_counts(version, pid):
    frame = ucxlab.read_protocols(FIXTURES / f"protocols-{version}-used.txt")
    assert rows(frame, "table", "first_byte", "last_byte", "count", "protocol", "lanes") == [
        (0, 0, 2434, 0, "eager short", "self/memory"),
        (0, 2435, None, 200, "(?) rendezvous copy from mapped remote memory", "self/memory"),
        (1, 0, 0, 0, "no data fetch", None),
        (1, 1, None, 200, "copy from mapped remote memory", "self/memory"),
    ]
    assert set(rows(frame, "process", "host", "endpoint", "memory_type")) == {
        (pid, "node", "perftest self cfg#0", "host")
    }
    assert frame.operation[0] == "tagged message by ucp_tag_send*(multi) from host memory"


@pytest.mark.parametrize("version", VERSIONS)
def test_the_ranges_of_each_real_table_cover_every_size(read, version):
    ucx = build(version)
    env = ucx.env | {"UCX_TLS": "self", "UCX_PROTO_ENABLE": "y", "UCX_PROTO_INFO": "y"}
    text = run(ucx.tool("ucx_info"), "-e", "-u", "t", env=env).stdout
    frame = read(text.splitlines())
    assert frame.table.nunique() == text.count("tagged message") > 0
    assert frame["count"].isna().all()
    for _, table in frame.groupby("table"):
        assert list(table.first_byte) == [0, *(table.last_byte[:-1] + 1)]
        assert pd.isna(table.last_byte.iloc[-1])
        assert table.protocol.iloc[0] == "eager short"


def test_ucx_info_names_no_process(read):
    ucx = build()
    frame = read(
        run(ucx.tool("ucx_info"), "-e", "-u", "t", env=ucx.env | {"UCX_TLS": "self"}).stdout.split("\n")
    )
    assert frame.process.isna().all() and frame.operation.notna().all()
    assert 256 * 1024 in set(frame.first_byte)


@pytest.mark.parametrize("other", ["[node:7    :0]", "[far:16640:0]", "[node:16640:a]"])
def test_writers_interleave_in_mid_table(read, other):
    second = [line.replace("[node:16640:0]", other).replace("tagged", "other") for line in TABLES]
    frame = read(itertools.chain(*zip([*TABLES, "", "", ""], ["", "", "", *second], strict=True)))
    assert [table.operation.iloc[0].split()[0] for _, table in frame.groupby("table")] == [
        *("tagged", "other", "rendezvous", "rendezvous")
    ]
    assert list(frame.first_byte) == [0, 2435, 0, 2435, 0, 1, 0, 1]


def test_rows_whose_title_is_lost_do_not_take_the_previous_one(read):
    frame = read(TABLES[:9] + TABLES[12:])
    assert rows(frame[2:], "operation", "first_byte") == [(None, 1)]


def test_a_log_with_no_ranges_says_what_it_holds(read):
    with pytest.raises(ucxlab.Error, match="only tables with no ranges"):
        read(TABLES[:6])
    with pytest.raises(ucxlab.Error, match=r"read_benchmark.*UCX_PROTO_INFO=y"):
        ucxlab.read_protocols(FIXTURES / "osu-job.txt")
