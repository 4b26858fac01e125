"""UCX's cuda_copy and cuda_ipc through the bindings, `ucxlab selftest` and sweeps."""

import re

import pytest
from support import run_cli
from support.cuda_memory import Buffer
from support.gpu import environment, on_gpu
from support.sweeps import quick
from support.ucx_builds import build
from support.ucx_pair import WAIT, pattern

import ucxlab
from ucxlab import uct

NBYTES = 1 << 20


@pytest.mark.parametrize("memory_type", ["cuda", "cuda-managed"])
@on_gpu
def test_cuda_copy_put_and_get_zcopy(memory_type):
    data, inbox = pattern(NBYTES), bytearray(NBYTES)
    with uct.Interface("cuda_copy") as interface:
        ep, remote = (
            interface.connect(interface),
            interface.unpack(interface.allocate(NBYTES, memory_type).pack()),
        )
        with ucxlab.record() as trace:
            ep.put("zcopy", data, remote).wait(WAIT)
            ep.get("zcopy", inbox, remote).wait(WAIT)
    assert inbox == data.tobytes()
    counts = trace.counts[["transport", "op", "method", "count", "nbytes"]].to_numpy().tolist()
    assert sorted(counts) == [["cuda_copy", op, "zcopy", 1, NBYTES] for op in ("get", "put")]
    assert (trace.transfers["end_ns"] > trace.transfers["posted_ns"]).all()


@on_gpu
def test_what_cuda_ipc_cannot_do_is_refused():
    buffer, managed = Buffer("cuda", bytes(8)), Buffer("cuda-managed", bytes(8))
    with uct.Interface("cuda_ipc") as interface:
        with pytest.raises(uct.UcxError, match="cuda_ipc only that host's other processes"):
            interface.connect(interface)
        with pytest.raises(uct.Unsupported, match="cannot use cuda-managed memory"):
            interface.register(managed.array)
        assert interface.register(buffer.array).memory_type == "cuda"
        host = ucxlab.native.buffers.span(b"12345678")
        with pytest.raises(uct.Unsupported, match="cannot use host memory"):
            uct.capabilities.check(interface.capabilities, "put", "zcopy", host._replace(nbytes=0), [host])


@pytest.mark.parametrize("version", ["1.17", "1.22"])
def test_selftest(version):
    env = environment() | {"UCXLAB_UCX": str(build(version).prefix)} if version != "1.22" else environment()
    # Without this, a GPU that has no NVLink offers no get.
    env = env | {"UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on"}
    said = run_cli("selftest", "-t", "cuda_copy", "-t", "cuda_ipc", env=env).stdout
    assert re.findall(r"^pass +(\w+)/cuda +(\w+)", said, re.MULTILINE) == [
        *(("cuda_copy", call) for call in ("put_short", "put_zcopy", "get_short", "get_zcopy", "ucp_tag")),
        *(("cuda_ipc", call) for call in ("put_zcopy", "get_zcopy", "ucp_tag")),
    ]
    assert re.search("rndv/(get|put)/zcopy on cuda_ipc", said) and "0 failed, 0 skipped" in said


@on_gpu
def test_sweeps():
    between = quick(
        workloads=["tag_latency", "get_bandwidth"],
        transports=["cuda_ipc", "tcp"],
        sizes="64k",
        memory="cuda",
        trace=True,
        config={"CUDA_IPC_ENABLE_GET_ZCOPY": "on"},
    ).frame
    assert between[["transport", "status"]].to_numpy().tolist() == [["cuda_ipc", "ok"], ["tcp", "ok"]] * 2
    assert between[["protocol", "carried_by"]].to_numpy().tolist()[::2] == [
        ["rndv/get/zcopy", "cuda_ipc"],
        ["get/zcopy", "cuda_ipc"],
    ]
    within = quick(
        workloads=["uct_put_bandwidth", "uct_get_latency"],
        transports="cuda_copy",
        method="zcopy",
        memory=["cuda", "cuda-managed"],
    ).frame
    assert within["status"].tolist() == ["ok"] * 4
