"""These need an NVIDIA GPU, and are skipped without one."""

import types

import pytest
from support.ucx_pair import WAIT, pattern

import ucxlab
from ucxlab import uct
from ucxlab.native import inventory

NBYTES = 1 << 20


@pytest.fixture(autouse=True)
def gpu():
    if not any(each.transport == "cuda_copy" for each in inventory.devices()):
        pytest.skip("needs a GPU that UCX's cuda_copy can use")


@pytest.mark.parametrize("memory_type", ["cuda", "cuda-managed"])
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


def test_messages_pass_through_a_gpu_array():
    data, inbox = pattern(NBYTES), bytearray(NBYTES)
    with ucxlab.Context({"TLS": "self,cuda_copy"}) as context:
        worker, memory = context.worker(), context.allocate(NBYTES, "cuda")
        ep = worker.connect(worker.address)
        array = types.SimpleNamespace(__cuda_array_interface__=memory.__cuda_array_interface__)
        with ucxlab.record() as trace:
            for source, target in [(data, array), (array, inbox)]:
                recv = worker.tag_recv(target)
                ep.tag_send(source).wait(WAIT)
                recv.wait(WAIT)
    assert inbox == data.tobytes()
    assert trace.ops["memory_type"].tolist() == ["cuda", "host", "host", "cuda"]
