"""`read_benchmark`, on real runs of ucx_perftest and on saved output of it and of OSU 7.4."""

import contextlib
import gzip
import re
import warnings
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import run
from support.ucx_builds import build

import ucxlab

FIXTURES = Path(__file__).with_name("fixtures")
RUNS = (FIXTURES / "perftest-three-runs.txt").read_text()
CSV = (FIXTURES / "perftest-csv.txt").read_text()
JOB = (FIXTURES / "osu-job.txt").read_text()
CLIENT = re.sub(r"(?m)^\| [A-Z][a-zA-Z ]+:.*\n", "", RUNS)

pytestmark = pytest.mark.filterwarnings("error")


def perftest(version, *options):
    ucx = build(version)
    return run(ucx.tool("ucx_perftest"), "-l", *options, env=ucx.env | {"UCX_TLS": "self"}).stdout


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def test_the_result_is_the_overall_column_of_the_last_row(read):
    frame = read(RUNS)
    assert list(frame.workload) == ["tag_latency", "tag_bandwidth", "put_bandwidth"]
    assert list(frame.nbytes) == [64, 65536, 4096]
    assert list(frame.ns_per_op) == [16, 731, 266]
    assert list(frame.bytes_per_s / 2**20) == [3844.13, 85500.33, 29658.83]
    assert list(frame.iterations) == [70_000_000, 1000, 50_000]
    assert list(frame.p50_ns.fillna(-1)) == [15, 731, -1]
    assert frame[["transport", "protocol", "am_zcopy", "rkey_ptr_segments"]].isna().all(axis=None)


@pytest.mark.parametrize("version", ["1.13", "1.22"])
@pytest.mark.parametrize("options", ["", "-f", "-v", "-N", "-v -f", "-T 2", "-T 2 -f", "-T 2 -v", "-R 99"])
def test_every_layout_of_the_real_tool(read, version, options):
    text = perftest(version, "-t", "tag_bw", "-s", 1000, "-n", 2000, "-w", 10, *options.split())
    [row] = read(text).itertuples()
    assert (row.workload, row.nbytes, row.iterations) == ("tag_bandwidth", 1000, 2000)
    last = re.split("[ ,]+", text.splitlines()[-1].strip())
    us, mib = (last[-3], last[-2]) if "-T" in options else (last[-5], last[-3])
    assert (row.ns_per_op, row.bytes_per_s) == pytest.approx((float(us) * 1000, float(mib) * 2**20))
    assert pd.isna(row.p99_ns) == (options != "-R 99")


@pytest.mark.parametrize("version", ["1.13", "1.22"])
@pytest.mark.parametrize("options", [[], ["-f"], ["-v"]])
def test_a_batch_does_not_take_the_banners_size_or_test(read, tmp_path, version, options):
    (tmp_path / "batch").write_text("small -t tag_lat -s 8 -n 100\n64 -s 64 -n 200\n32 -s 4096 -n 300\n")
    frame = read(perftest(version, "-t", "tag_bw", "-s", 1000, "-w", 10, "-b", tmp_path / "batch", *options))
    assert list(frame.test) == ["small", "64", "32"]
    assert list(frame.iterations) == [100, 200, 300]
    assert list(frame.nbytes.fillna(-1)) == [-1, 64, -1]
    assert frame.workload.isna().all()


def test_the_caller_supplies_what_the_client_does_not_print(read):
    assert read(CLIENT).nbytes.isna().all()
    assert list(read(CLIENT).workload) == ["latency", "bandwidth", "bandwidth"]
    frame = read(CLIENT, [64, "64k", "4 KiB"], transport="cluster", workload="mine")
    assert list(frame.nbytes) == [64, 65536, 4096]
    assert (set(frame.transport), set(frame.workload)) == ({"cluster"}, {"mine"})
    with pytest.warns(UserWarning, match=r"nbytes=64 does not fit.*imply about (65536|4096) bytes"):
        read(CLIENT, nbytes=64)
    with pytest.raises(ucxlab.Error, match=r"2 sizes, but .* has 3"):
        read(CLIENT, nbytes=[8, 8])
    with pytest.raises(ucxlab.Error, match="not a size"):
        read(CLIENT, nbytes=-1)


def test_an_echoed_command_describes_only_its_own_run(read):
    frame = read("+ ucx_perftest 127.0.0.1 -t ucp_am_lat -s 64\n" + CLIENT)
    assert list(frame.workload) == ["am_latency", "bandwidth", "bandwidth"]
    assert list(frame.nbytes.fillna(-1)) == [64, -1, -1]


def test_a_run_that_was_cut_short_says_so(read):
    [row] = read(RUNS[: RUNS.index("Final:")]).itertuples()
    assert (row.iterations, row.bytes_per_s) == (63077887, 3849.88 * 2**20)
    assert "no final row" in row.message
    with pytest.warns(UserWarning, match="line 16"):
        assert list(read(RUNS[: RUNS.index("44.13")]).iterations) == [63077887]


THREADS = """\
+ ucx_perftest peer -t tag_bw -s 1048576 -T 3
|              |              |       overhead (usec)        |   bandwidth (MB/s)  |  message rate (msg/s) |
|    Stage     | # iterations | 50.0%ile | average | overall |  average |  overall |  average  |  overall  |
[thread 1]               100      1.000 10000.000 10000.000      100.00     100.00         100         100
[thread 0]               200      1.000  5000.000  5000.000      200.00     200.00         200         200
[thread 1]               800      1.000  1428.571  2500.000      700.00     400.00         700         400
"""


def test_threads_with_no_final_row_are_added_up(read):
    [row] = read(THREADS).itertuples()
    assert (row.nbytes, row.bytes_per_s, row.ns_per_op, row.iterations) == (2**20, 600 * 2**20, 3750e3, 200)
    assert "of 2 threads. The command asked for 3" in row.message and pd.isna(row.p50_ns)
    [row] = read(THREADS + "Final:   1000   2000.000   1500.00   1500\n").itertuples()
    assert row.bytes_per_s == 1500 * 2**20 and pd.isna(row.message)


def test_threads_that_printed_at_once_start_no_new_run(read):
    mixed = THREADS.replace("[thread 0]", "").replace("[thread 1]", "[thread 0][thread 1]", 1)
    with pytest.warns(UserWarning, match="2 line"):
        assert len(read(THREADS + mixed.split("\n", 3)[3].replace("800", "900"))) == 1


@pytest.mark.parametrize("label", ["", "Final:    "])
@pytest.mark.parametrize("mark", ".,")
def test_a_batch_in_csv_with_threads(read, label, mark):
    rows = f"16,{label}5000,0.500,61.04,4000000\n4194304,{label}  50,800.000,10000.00,2500\n".replace(
        ".", mark
    )
    frame = read(
        "sizes,iterations,typical_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n" + rows
    )
    assert list(frame.nbytes) == [16, 4194304] and list(frame.bytes_per_s / 2**20) == [61.04, 10000]


def test_the_servers_banner_inside_the_clients_table(read):
    first = RUNS[: RUNS.index("\n", RUNS.index("Final:"))].splitlines(keepends=True)
    banner = [line for line in first if re.match(r"\| [A-Z][a-zA-Z ]+:", line)]
    table = [line for line in first if line not in banner]
    for at in (-1, -2):
        [row] = read("".join(table[:at] + banner + table[at:])).itertuples()
        assert (row.workload, row.nbytes, row.ns_per_op) == ("tag_latency", 64, 16)


def test_rows_picked_out_with_grep(read):
    finals = "\n".join(re.findall("Final:.*", RUNS))
    assert (
        list(read(finals).ns_per_op) == list(read(finals.replace("Final:", "")).ns_per_op) == [16, 731, 266]
    )


def test_a_layout_with_no_stage_column_does_not_tell_latency_from_bandwidth(read):
    old = re.sub(r"\[thread 0\]|Final:|\|    Stage     ", "", CLIENT).replace("overhead", "latency")
    frame = read(old.replace("50.0%ile", "typical"))
    assert list(frame.ns_per_op) == [16, 731, 266]
    assert frame.workload.isna().all()


@pytest.mark.parametrize(
    "change",
    [
        lambda text: re.sub(r"(?<=\d)(?=(\d{3})+\b)(?!\d* +\|)(?!\d*\.)", ",", text),
        lambda text: re.sub(r"(\d)\.(\d)", r"\1,\2", text),
    ],
    ids=["thousands", "decimal comma"],
)
def test_other_locales(read, change):
    assert change(CLIENT) != CLIENT
    pd.testing.assert_frame_equal(read(change(CLIENT)), read(CLIENT))


@pytest.mark.parametrize(
    "change",
    [
        str,
        lambda text: text.replace(".", ","),
        lambda text: text.replace(",", ";").replace(".", ",").replace("0,060", "0,06"),
        lambda text: text.replace(",", "\t"),
        lambda text: re.sub("iterations.*", lambda heading: heading[0].replace("_", " ").title(), text),
    ],
    ids=["as written", "decimal comma", "spreadsheet", "tabs", "heading in words"],
)
def test_csv(read, change):
    [row] = read(change(CSV)).itertuples()
    assert (row.nbytes, row.ns_per_op, row.p50_ns, row.bytes_per_s) == (1000, 63, 60, 15209.96 * 2**20)


def test_osu_tables_in_one_job_log(read):
    frame = read(JOB)
    assert frame.workload.value_counts().to_dict() == {
        "mpi_latency": 5,
        "mpi_bandwidth": 3,
        "mpi_bibandwidth": 2,
        "mpi_multiple_bandwidth": 2,
        "mpi_put_latency": 2,
        "mpi_allreduce_latency": 2,
        "mpi_barrier_latency": 1,
        "mpi_non_blocking_allreduce_latency": 2,
    }
    last = frame.drop_duplicates("workload", keep="last").set_index("workload")
    columns = ["nbytes", "ns_per_op", "bytes_per_s"]
    assert list(last.loc["mpi_bandwidth", columns]) == pytest.approx([4096, 4096e3 / 9678.07, 9678.07e6])
    assert list(last.loc["mpi_latency", [*columns, "p99_ns"]]) == pytest.approx([2, 2550, 2 / 2.55e-6, 12220])
    assert last.ns_per_op["mpi_multiple_bandwidth"] == pytest.approx(1e9 / 5632441.81)
    assert last.ns_per_op["mpi_allreduce_latency"] == 1880
    assert last.ns_per_op["mpi_barrier_latency"] == 1820
    assert pd.isna(last.bytes_per_s["mpi_allreduce_latency"]) and pd.isna(last.nbytes["mpi_barrier_latency"])


def test_osu_windows_datatypes_and_strides():
    frame = ucxlab.read_benchmark(FIXTURES / "osu-options.txt")
    assert len(frame) == 16 + 6 + 2
    assert list(frame.query("nbytes == 2 and window == 64").bytes_per_s) == [12.37e6]
    assert list(frame.query("datatype == 'MPI_INT'").ns_per_op) == [2310, 2580]
    assert list(frame.nbytes[-2:]) == [2, 4]


def test_osu_failed_validation_and_cut_rows(read):
    assert list(read(JOB.replace("Pass", "Fail", 1)).query("status == 'corrupt'").ns_per_op) == [2420]
    with pytest.warns(UserWarning, match="line 14"):
        assert list(read(JOB[: JOB.index("78.07")]).nbytes) == [1, 2, 4, 1024, 2048]


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "indented": each_line(lambda line: "\t  " + line),
    "quoted": each_line(lambda line: "> " + line),
    "coloured": lambda text: re.sub(r"\d+\.\d+", "\x1b[01;31m\x1b[K\\g<0>\x1b[m", text),
    "pasted": lambda text: re.sub(" +", "\xa0", text),
    "srun": each_line(lambda line: " 0: " + line),
    "mpiexec": each_line(lambda line: "[0] " + line),
    "mpirun": each_line(lambda line: "[prterun-node-7@1,0]<stdout>: " + line),
    "timestamps": each_line(lambda line: "2025-01-02T03:04:05.6789Z " + line),
    "ucx log": each_line(lambda line: line + "[1700000000.000001] [node:7:0] sock.c:1 UCX  WARN  late"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16, crlf, no bom": lambda text: text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16, big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "latin-1": lambda text: (text + "caf\xe9\n").encode("latin-1"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("way", SAVED)
def test_however_it_was_saved(read, way):
    text = RUNS + JOB + CSV
    assert len(read(text)) == 3 + 19 + 1
    pd.testing.assert_frame_equal(read(SAVED[way](text)), read(text))


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("", "nothing"),
        ("Waiting for connection...\n" + RUNS[: RUNS.index("+--------------+")], "server's side"),
        (RUNS[: RUNS.index("+--------------+")], "'tag match latency', with message size '64'"),
        ("# OSU MPI Latency Test v7.4\n# Size  Latency (us)\n", "heading of an OSU"),
        ("[1.2] [node:7:0] a.c:1 UCX  ERROR no route\n", "Line 1 reports 'UCX  ERROR no route'"),
        ("| perftest self cfg#0 | tagged message |\n", "read_protocols"),
        ("1  2.70\n2  2.70\n", "# headings"),
        ("Dear all,\n", "text that begins 'Dear all,'"),
        (b"PAR1\0\0", "Parquet"),
        (bytes(range(256)), "binary"),
    ],
)
def test_a_file_with_no_results_says_what_it_holds(read, text, holds):
    with pytest.raises(ucxlab.Error, match=holds):
        read(text)


def test_a_file_that_was_unpacked_but_kept_its_name(tmp_path):
    (tmp_path / "log.gz").write_text(JOB)
    assert len(ucxlab.read_benchmark(tmp_path / "log.gz")) == 19


def test_what_is_not_a_readable_file(read, tmp_path):
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(ucxlab.Error, match="Cannot read"):
            ucxlab.read_benchmark(path)
    packed = gzip.compress(JOB.encode())
    for broken in (packed[:-20], packed[:10] + b"\xff" * 40 + packed[50:]):
        with pytest.raises(ucxlab.Error, match="Cannot read"):
            read(broken)


@given(st.data())
def test_a_mangled_log_gives_rows_or_our_error(tmp_path_factory, data):
    text = data.draw(st.sampled_from(sorted(FIXTURES.glob("*.txt")))).read_text()
    for _ in range(data.draw(st.integers(1, 8))):
        at = data.draw(st.integers(0, len(text)))
        text = text[:at] + data.draw(st.text('09.,|#\n -e"n', max_size=25)) + text[at + 3 :]
    path = tmp_path_factory.getbasetemp() / "mangled"
    path.write_text(text)
    for reader, column in [(ucxlab.read_benchmark, "ns_per_op"), (ucxlab.read_protocols, "first_byte")]:
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(ucxlab.Error):
            assert (reader(path)[column].dropna() >= 0).all()
