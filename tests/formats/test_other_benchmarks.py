"""`read_benchmark` on IMB, nixlbench and the verbs benchmarks, and on job logs that mix tools.

The IMB fixtures are runs of release 2021.11. The other tables are made up, in the tools' layouts.
"""

import re
from pathlib import Path

import pandas as pd
import pytest

import ucxlab

FIXTURES = Path(__file__).with_name("fixtures")
MPI1 = (FIXTURES / "imb-mpi1.txt").read_text()
OTHERS = (FIXTURES / "imb-others.txt").read_text()
OSU = (FIXTURES / "osu-job.txt").read_text()
BW = """\
                    RDMA_Write BW Test
 Dual-port       : OFF\t\tDevice         : rxe0
 GID: 00:00:00:00:00:00:00:00:00:00:255:255:127:00:00:01
---------------------------------------------------------------------------------------
 #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]
 2          5000             3.90               3.81   \t\t   2.000000
Conflicting CPU frequency values detected: 1200.000000 != 2400.000000. CPU Frequency is not max.
 8388608    5000             0.00               1000.10\t\t   0.000125
"""
LAT = """\
                    Atomic FETCH_AND_ADD Latency Test
 #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]   \
99% percentile[usec]   99.9% percentile[usec]
 8       1000          1.50           9.00         1.90     \t       2.00     \t0.25   \t\t3.10    \t\t8.00
"""
NIXL = """\
Backend (--backend=[UCX,GDS,POSIX])                         : UCX
Op type (--op_type=[READ,WRITE])                            : READ
Block Size (B)      Batch Size     B/W (GB/Sec)   Avg Lat. (us)  Avg Prep (us)  P99 Prep (us)
---------------------------------------------------------------------------------------------
8192                4              2.048000       4.0            7.0            9.0
"""
OLD_NIXL = """\
Block Size (B)      Batch Size     Avg Lat. (us)  B/W (MiB/Sec)  B/W (GiB/Sec)  B/W (GB/Sec)
1                   1              20             0.0476837      4.65661e-05    5e-05
8192                1              4              1953.12        1.90735        2.048
"""

pytestmark = pytest.mark.filterwarnings("error")


def figures(frame, *more):
    frame = frame[["nbytes", "ns_per_op", "bytes_per_s", *more]].astype(object)
    return frame.where(frame.notna(), None).to_numpy().tolist()


def test_each_shape_of_an_imb_table(read):
    frame = read(MPI1)
    assert len(frame) == 24 and set(frame.version) == {"2021.11"}
    last = frame.drop_duplicates("test", keep="last")
    assert figures(last[:5], "workload", "processes", "max_ns") == [
        [4096, 4240, 966.2e6, "imb_pingpong", 2, None],
        [4096, 7780, 946.75e6, "imb_sendrecv", 4, 8650],
        [4096, 19920, 777.33e6, "imb_exchange", 4, 21080],
        [4096, 14790, None, "imb_allreduce", 4, 18060],
        [None, 6520, None, "imb_barrier", 4, 6650],
    ]
    assert list(frame.query("test == 'Uniband'").ns_per_op[:2]) == pytest.approx(
        [1e9 / 4361388, 1e9 / 367855]
    )


def test_a_plot_keeps_numbers_of_processes_apart(read):
    ax = ucxlab.plot.latency(read(MPI1).query("test == 'Allreduce'"))
    assert [line.get_ydata()[-1] for line in ax.get_lines()] == [4560, 14790]


def test_imb_groups_overlap_and_one_sided_modes(read):
    def of(test, *more):
        return figures(frame[(frame.test == test) & (frame.nbytes.fillna(1) > 0)], *more)

    frame = read(OTHERS)
    assert of("Multi-PingPong", "group") == [[4096, 6890, 594.9e6, 0], [4096, 7330, 558.58e6, 1]]
    assert of("Multi-Barrier", "group") == [[None, 4920, None, 0], [None, 4980, None, 1]]
    assert of("Ibcast", "pure_ns") == [[4096, 11250, None, 8410]]
    assert of("Ibarrier", "pure_ns") == [[None, 21000, None, 770]]
    assert of("Truly_passive_put", "pure_ns") == [[4096, 19340, None, 16060]]
    assert [row[1::2] for row in of("Unidir_put", "mode")] == [[1800, "non-aggregate"], [4530, "aggregate"]]
    assert of("Unirandom") == [[4096, 5740, 1415.69e6]]


def test_a_size_that_imb_gave_up_on_is_a_row_with_no_figures(read):
    assert figures(read(OTHERS).query("status != 'ok'"), "status") == [[8388608, None, None, "error"]]
    late = re.sub("out-of-mem.*", "time-out.; Time limit is over", OTHERS)
    assert list(read(late).query("status == 'timeout'").nbytes) == [8388608]


@pytest.mark.parametrize("banner", ["", "#    Intel (R) MPI Benchmark Suite V3.2.4, MPI-1 part\n"])
def test_the_megabyte_of_old_imb_releases(read, banner):
    table = "#bytes #repetitions t_min[usec] t_max[usec] t_avg[usec] Mbytes/sec\n1048576 40 900.00 1000.00 950.00 "
    assert list(read(f"{banner}{table}2000.00\n").bytes_per_s) == [2000 * 2**20]
    assert list(read(f"{table}2097.15\n").bytes_per_s) == [2097.15e6]


@pytest.mark.parametrize(("unit", "scale"), [("MB", 2**20), ("MiB", 2**20), ("Gb", 125e6)])
def test_the_units_of_verbs_bandwidth(read, unit, scale):
    frame = read(BW.replace("MB", unit))
    assert list(frame.bytes_per_s) == pytest.approx([3.81 * scale, 1000.1 * scale])
    assert list(frame.ns_per_op) == pytest.approx([500, 8388608e9 / (1000.1 * scale)])
    assert set(frame.workload) == {"verbs_write_bandwidth"}


def with_columns(text, names, values):
    return re.sub(r"(?m)^ \d.*", rf"\g<0>{values}", re.sub("#bytes.*", rf"\g<0>{names}", text))


@pytest.mark.parametrize(
    "text",
    [
        with_columns(BW, "    CPU_Util[%]", "\t    12.50"),
        with_columns(BW, "   BW Port1[MB/sec]   MsgRate Port1[Mpps]", "   1.00    0.500000"),
        with_columns(BW, "", "Completion with error at client"),
        re.sub(r"(?=#iterations)", "#sl   ", BW).replace("5000", "3   5000"),
        BW.replace("3.90", "-nan"),
    ],
    ids=["cpu", "ports", "warning", "service level", "no peak"],
)
def test_options_that_leave_verbs_bandwidth_as_it_is(read, text):
    pd.testing.assert_frame_equal(read(text), read(BW))


def test_both_directions(read):
    both = BW.replace("BW Test", "Bidirectional BW Test") + "Local results:\n" + BW[BW.index(" #bytes") :]
    frame = read(both)
    assert set(frame.workload) == {"verbs_write_bibandwidth"}
    assert list(frame["mode"].isna()) == [True, True, False, False]


def test_verbs_latency(read):
    expected = [[8, 2000, 4e6, 1900, 3100, "verbs_atomic_latency"]]
    histogram = LAT.replace("\n 8 ", "\n#, usec\n1, 1.5\n2, 9\n 8 ")
    for text in (LAT, histogram):
        assert figures(read(text), "p50_ns", "p99_ns", "workload") == expected
    timed = " #bytes        #iterations       t_avg[usec]    tps average\n 2   800000   1.25   400000.00\n"
    old = (
        " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]\n 2   1000   1.00   7.00   1.25\n"
    )
    assert figures(read(timed + old)) == [[2, 1250, 1.6e6]] * 2
    for cycles in (histogram.replace(", usec", ", cycles"), "$ ib_atomic_lat -C peer\n" + LAT):
        with pytest.raises(ucxlab.Error, match="could not be read"):
            read(cycles)


def test_nixlbench(read):
    assert figures(read(NIXL), "window", "workload") == [[8192, 4000, 2.048e9, 4, "nixl_read"]]
    assert figures(read(OLD_NIXL)) == [[1, 20000, 5e4], [8192, 4000, 2.048e9]]
    pairs = NIXL.replace("Avg Lat", "Aggregate B/W (GB/Sec)   Network Util (%)    Avg Lat")
    assert figures(read(pairs.replace("4.0 ", "6.100000   4.066667   4.0 "))) == [[8192, 4000, 6.1e9]]


ALL = [OSU, MPI1, BW, OLD_NIXL, OTHERS, LAT, NIXL, (FIXTURES / "perftest-three-runs.txt").read_text(), OSU]


def test_tools_in_one_log_do_not_take_each_others_rows(read):
    expected = [row for text in ALL for row in figures(read(text), "tool", "workload")]
    assert figures(read("".join(ALL)), "tool", "workload") == expected


@pytest.mark.parametrize("label", ["", "[1,0]<stdout>:", "0: ", "[0] "])
def test_a_heading_joined_to_its_first_row(read, label):
    for text in ALL[:4]:
        labelled = "".join(f"{label}{line}\n" for line in text.splitlines())
        joined, count = re.subn(
            rf"(?<=[a-zR)\]])(\.? *)\n(?={re.escape(label)} *\d+  +\d+[ .])", r"\1", labelled
        )
        joined = re.sub(r"(?<=not max\.)(?=.)", "\n", joined)
        assert count and figures(read(joined), "workload") == figures(read(text), "workload")


def test_a_tag_inside_a_row_or_between_two(read):
    rows = "1   @  2.50@2     2.60[1,1]<stderr>:done\n"
    text = f"@# OSU MPI Latency Test v5.6@# Size  Latency (us)\n@{rows}".replace("@", "[1,0]<stdout>:")
    assert list(read(text).ns_per_op) == [2500, 2600]


@pytest.mark.parametrize(
    "text",
    [
        BW + " 16   5000   30.00   29.\n",
        BW + "mlx5: oops 16   5000   30.00   29.00   1.900000\n",
        OLD_NIXL.removesuffix("48\n"),
        MPI1.replace("966.20", "966.2"),
        MPI1.replace("966.20", "966,20"),
        MPI1.replace("#bytes #repetitions      t[usec]   Mbytes/sec", ""),
        "8   1.25\n" + OSU,
        OSU + "# OSU MPI Other Test v9\n# Size   Jitter (ps)\n8   1.25\n",
        "a,1000,0.060,0.063,0.063,15209.96,15209.96,100,100\n" + NIXL,
    ],
    ids=range(9),
)
def test_a_result_that_is_not_read_gets_a_warning(read, text):
    with pytest.warns(UserWarning, match="look like results"):
        read(text)
