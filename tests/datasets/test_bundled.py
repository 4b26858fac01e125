"""The datasets that come with the package."""

import pytest
from support import ROOT, run_python

import ucxlab
from ucxlab import datasets
from ucxlab.trace.schema import FRAMES

NAMES = ["mpi", "rc_verbs", "rkey_ptr", "transports"]


def test_they_open_with_no_ucx_loaded():
    code = """
        import ucxlab
        for name in ucxlab.datasets.names():
            data = ucxlab.datasets.load(name)
            print(name, len(data.summary()) > 0)
        print("libucp" in open("/proc/self/maps").read())
    """
    assert run_python(code).stdout.splitlines() == [*(f"{name} True" for name in NAMES), "False"]


def test_they_are_small_anonymous_and_say_how_to_remake_them():
    assert sum(file.stat().st_size for file in (ROOT / "data").rglob("*")) < 5e6
    for name in NAMES:
        card = (datasets.load(name).path / "README.md").read_text()
        assert f"python data/remake.py {name}" in card and "\nAnonymized" in card
    assert "Emulated" in (datasets.load("rc_verbs").path / "README.md").read_text()


@pytest.mark.parametrize("name", NAMES[:3])
def test_the_traces_have_todays_columns(name):
    trace = datasets.load(name)
    for key, frame in FRAMES.items():
        got = trace.frame(key)
        assert list(got) == list(frame.columns)
        for column, each in frame.columns.items():
            assert str(got[column].dtype) == each.dtype or got[column].isna().all()


def test_mpi_shows_its_late_rank():
    trace = datasets.load("mpi")
    halos = trace.messages.query("nbytes == 262144")
    assert len(halos) == 4 * 2 * 40
    assert halos.groupby("receiver").receiver_wait_ns.median().idxmax() == 2
    (finding,) = trace.findings().itertuples()
    assert finding.kind == "load_imbalance" and finding.detail.startswith("Rank 2 ")
    source = (ROOT / "data" / "halo.c").read_text().splitlines()
    assert all(site.name in source[site.line - 1] for site in trace.profile().itertuples())
    assert not trace.sites.file.str.startswith("/").any()


def test_rkey_ptr_has_each_segment_size():
    messages = datasets.load("rkey_ptr").messages
    assert (len(messages), messages.tag.nunique()) == (100, 10)
    assert (messages.segments * messages.tag == 2 << 20).all()


def test_rc_verbs_has_each_zcopy_call():
    zcopy = datasets.load("rc_verbs").transfers.query("transport == 'rc_verbs' and method == 'zcopy'")
    assert set(zcopy.op) == {"am", "put", "get"}


def test_transports_is_complete():
    results = datasets.load("transports")
    assert results.complete and set(results.frame.status) == {"ok"}
    assert set(results.frame.transport) == {"self", "posix", "sysv", "cma", "tcp"}


def test_a_wrong_name():
    with pytest.raises(ucxlab.Error, match="Did you mean 'transports'"):
        datasets.load("transport")
