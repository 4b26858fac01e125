import logging
import subprocess

import pytest
from support import run_python
from support.ucx_pair import WAIT, connected

import ucxlab
from ucxlab.ucp import Unsupported, check_config, wait_until


def test_names_and_values_are_read_as_people_type_them():
    assert check_config({"ucx_tls": ["Posix", " cma"], "Rndv_Thresh": 4096, "MM_ERROR_HANDLING": True}) == {
        "TLS": "posix,cma",
        "RNDV_THRESH": "4096",
        "MM_ERROR_HANDLING": "y",
    }


def test_settings_reach_ucx_and_leave_the_environment_alone(monkeypatch):
    monkeypatch.setenv("UCX_RNDV_THRESH", "1k")
    with ucxlab.Context({"TLS": "tcp", "RNDV_THRESH": "inf", "TCP_TX_SEG_SIZE": "2k"}) as context:
        assert context.transports == [("tcp", "lo")]
        assert "inf" in context.config["RNDV_THRESH"]
        # The longest header is what fits a segment, so the setting reached the transport.
        worker = context.worker()
        assert 1024 < worker.connect(worker.address).max_am_header < 2048
    assert subprocess.getoutput("echo $UCX_RNDV_THRESH $UCX_TCP_TX_SEG_SIZE") == "1k"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"RNDV_TRESH": 1}, "no setting 'RNDV_TRESH'. Did you mean 'RNDV_THRESH'"),
        ({"RNDV_THRESH": "lots"}, "Invalid value for RNDV_THRESH: 'lots'"),
        ({"TCP_TX_SEG_SIZE": "big"}, "Invalid value for TX_SEG_SIZE"),
        ({"RKEY_PTR_SEG_SIZE": 0}, "empty pieces"),
        ({"RKEY_PTR_SEG_SIZE": "0 KB"}, "empty pieces"),
        ({"RNDV_FRAG_SIZE": "host:0,cuda:4M"}, "empty pieces"),
        ({"TLS": "tcp", "UCX_TLS": "self"}, "given twice"),
        ({"TLS": None}, "no value"),
        ({"TLS": "posx"}, "no transport 'posx'.*Did you mean 'posix'.*Present: .*self, sysv, tcp"),
        ({"TLS": "tcp,ugni"}, "no transport 'ugni'"),
        ({"NET_DEVICES": "absent0:1"}, "no network device 'absent0:1'.*Present: .*lo"),
        ({"MEM_ALLOC_ALIGN": 32}, "before Python starts"),
        ("TLS=tcp", "Settings are a dict"),
    ],
)
def test_bad_settings_are_refused(config, message):
    with pytest.raises(ucxlab.Error, match=message):
        ucxlab.Context(config)


def test_zero_segment_size_in_the_environment(monkeypatch):
    monkeypatch.setenv("UCX_RKEY_PTR_SEG_SIZE", "0")
    with pytest.raises(ucxlab.Error, match="empty pieces"):
        ucxlab.Context()


def test_families_and_exclusions_of_transports():
    with ucxlab.Context({"TLS": "mm"}) as shared, ucxlab.Context({"TLS": "^tcp,ugni"}) as most:
        assert {"posix", "sysv"} <= {name for name, _ in shared.transports} <= {"posix", "sysv", "xpmem"}
        assert "tcp" not in dict(most.transports)


def test_a_transport_without_active_messages_cannot_connect():
    with (
        pytest.raises(ucxlab.Error, match=r"(?s)Connecting failed.*active messages.*UCX: "),
        connected("cma"),
    ):
        pass


def test_absent_gpu_memory_is_unsupported():
    with (
        ucxlab.Context({"TLS": "self"}) as context,
        pytest.raises(Unsupported, match="cannot use cuda memory"),
    ):
        context.allocate(8, "cuda")


def test_ucx_log_reaches_logging(pair, caplog, capfd):
    pair.receiver.am_handler(9, print)
    pair.ep.am_send(5, b"nobody listens")
    wait_until(lambda: caplog.records, WAIT)
    record = caplog.records[0]
    assert (record.name, record.levelno) == ("ucxlab.ucx", logging.WARNING)
    assert "id : 5" in record.message or "id 5" in record.message
    assert "Active Message" not in capfd.readouterr().out


def test_log_level_is_a_setting():
    done = run_python("""
        import logging, ucxlab
        logging.basicConfig(level="DEBUG")
        ucxlab.Context({"TLS": "self", "LOG_LEVEL": "debug"}).worker()
    """)
    assert "DEBUG:ucxlab.ucx:created interface" in done.stderr


def test_checking_settings_first_does_not_hide_the_environment_from_ucx():
    code = """
        import logging, ucxlab
        logging.basicConfig(level="DEBUG")
        ucxlab.Context(ucxlab.ucp.check_config({"TLS": "self"})).worker()
    """
    assert "created interface" in run_python(code, env={"UCX_LOG_LEVEL": "debug"}).stderr
