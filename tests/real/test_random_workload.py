"""Serial numbers in the payloads of a random workload confirm every pair in `messages`."""

import pytest
from support.programs import QUICK_START, assert_whole, reports, rows, traced
from support.ucx_builds import build

MESSAGES = 600
PHASES = ["setup_ns", "queued_ns", "receiver_wait_ns", "transfer_ns", "ack_ns"]
# The longest header of a packet that carries payload: a synchronous send's first fragment.
LONGEST_HEADER = 40


class Workload:
    def __init__(self, folder, seed, version, transports, tags, **settings):
        ucx = build(version)
        env = ucx.env | QUICK_START | {"UCX_TLS": transports} | settings
        run = traced(folder, ucx.compile("workload.c"), seed, MESSAGES, tags, env=env)
        self.trace, self.tags = run.trace, tags
        calls = reports(run.output, "call").rename(columns={"nbytes": "true_nbytes"})
        ops = self.trace.ops.sort_values("start_ns", kind="stable").query("op != 'flush'")
        ops = ops.assign(
            pid=ops.process.map(self.trace.processes.set_index("process").pid).astype("int64"),
            op=ops.op.astype(str),
            ordinal=ops.groupby(["process", "op"], observed=True).cumcount(),
        )
        # The n-th recorded call of a kind is the n-th that the program made.
        self.ops = ops.merge(calls, how="outer", on=["pid", "op", "ordinal"], indicator=True)

    def of(self, op_ids, column):
        return self.ops.set_index("op_id")[column][op_ids].to_numpy()


CASES = [
    (version, transports, tags, {})
    for version in ["1.22", "1.13"]
    for transports in ["self,posix,cma", "posix", "tcp"]
    for tags in ["named", "anonymous"]
] + [
    ("1.22", "self,posix,cma", "named", {"UCX_RNDV_SCHEME": "put_zcopy"}),
    ("1.22", "self,posix,cma", "named", {"UCX_PROTO_ENABLE": "n"}),
]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: "-".join([*case[:3], *case[3]]))
def workload(request, tmp_path_factory):
    *case, settings = request.param
    return Workload(tmp_path_factory.mktemp("workload"), CASES.index(request.param), *case, **settings)


def test_every_call_is_recorded_once(workload):
    assert_whole(workload.trace, processes=3)
    ops = workload.ops
    assert set(ops["_merge"]) == {"both"}
    cancelled, done = ops[ops.serial < 0], ops[ops.serial >= 0]
    assert set(cancelled.status) == {"Request canceled"}
    assert set(done.status) == {"ok"} and len(done) == 2 * 3 * MESSAGES
    assert done.nbytes.tolist() == done.true_nbytes.tolist()


def test_no_pair_is_wrong(workload):
    messages = workload.trace.messages
    sent, received = workload.of(messages.send_op, "serial"), workload.of(messages.recv_op, "serial")
    assert rows(messages[sent != received], "op", "send_op", "recv_op", "protocol") == []
    assert messages.send_op.is_unique
    assert messages.sender.tolist() == workload.of(messages.send_op, "process").tolist()
    assert messages.receiver.tolist() == workload.of(messages.recv_op, "process").tolist()


def test_only_twins_are_unpaired(workload):
    """An eager packet names no sender, so equal ones that several have under way cannot be told apart."""
    sends = workload.ops[workload.ops.op.str.endswith("_send")]
    unpaired = sends[~sends.op_id.isin(workload.trace.messages.send_op)]
    senders = unpaired.groupby(["op", "peer", "tag"], dropna=False).process.transform("nunique")
    assert rows(unpaired[senders < 2], "op", "nbytes", "protocol") == []
    assert len(unpaired) <= 0.05 * len(sends)


def test_both_ends_agree(workload):
    done = workload.ops[workload.ops.serial >= 0]
    sends, receives = (done[done.op.str.endswith(end)].sort_values("serial") for end in ["_send", "_recv"])
    assert rows(sends, "peer", "tag") == rows(receives, "process", "tag")
    assert sends.protocol.notna().all() and sends.transport.notna().all()
    paired = receives.op_id.isin(workload.trace.messages.recv_op).to_numpy()
    for told, truth in [("peer", "process"), ("protocol", "protocol"), ("transport", "transport")]:
        known = receives[told].notna().to_numpy()
        assert known[paired].all()
        assert rows(receives[known], "serial", told) == rows(sends[known], "serial", truth)


def test_transfers_and_segments_cover_each_message(workload):
    trace, messages = workload.trace, workload.trace.messages

    def per_message(frame, how):
        by_op = frame.groupby("op_id").nbytes.agg(how)
        return sum(messages[end].map(by_op).fillna(0) for end in ["send_op", "recv_op"])

    payload = trace.transfers[trace.transfers.kind.isin(["eager", "data"])]
    headers = per_message(payload, "sum") + per_message(trace.segments, "sum") - messages.nbytes
    packets = per_message(payload[payload.op == "am"], "size")
    uncovered = (headers < 8 * packets) | (headers > LONGEST_HEADER * packets)
    assert rows(messages.assign(headers=headers)[uncovered], "op", "protocol", "nbytes", "headers") == []
    assert messages.fragments.tolist() == per_message(payload, "size").tolist()
    assert messages.segments.tolist() == per_message(trace.segments, "size").tolist()


def test_phases_add_up(workload):
    messages = workload.trace.messages
    assert messages[PHASES].notna().all(axis=None) and (messages[PHASES] >= 0).all(axis=None)
    assert messages[PHASES].sum(axis=1).tolist() == messages.total_ns.tolist()
