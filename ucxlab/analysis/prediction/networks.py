"""What messages cost, and whom they make wait, on each kind of network. `late` is added to every packet's way."""

import numpy as np

from ucxlab.analysis.prediction.curves import PULLS, Costs
from ucxlab.analysis.prediction.plan import Plan
from ucxlab.analysis.prediction.timeline import Timeline
from ucxlab.analysis.waits.arrays import among, flagged


def as_traced(line: Timeline, late: int) -> Plan:
    """Each wait is cut where the peer did its part. What came before is replayed, and what came after stays."""
    plan, facts, held = Plan(line), line.facts, line.held
    protocol = facts.ops["protocol"]
    pulled = flagged(protocol, (not PULLS.isdisjoint(name.split("/")) for name in protocol.cat.categories))
    sent = np.where(pulled[line.send], line.post[line.send], line.served(line.send))
    place = line.since.copy()
    for op, cause in ((line.recv, sent), (line.send[held], line.served(line.recv)[held])):
        since = line.since[op]
        place[op] = np.clip(facts.key(facts.lane(since), facts.time(cause)), since, line.need[op])
        plan.replace(since, place[op])
        plan.after(cause, place[op], late)
    _latencies(plan, line, place, late)
    _other_waits(plan, line, late, whole=False)
    return plan


def ideal(line: Timeline, late: int) -> Plan:
    plan = _without_transfers(line, np.concatenate([line.send, line.recv, line.one_sided]), late)
    _latencies(plan, line, line.need, late)
    return plan


def _latencies(plan: Plan, line: Timeline, place: np.ndarray, late: int) -> None:
    """A rendezvous is four packets in a row: request, answer, data and acknowledgement."""
    send, recv = line.send[line.held], line.recv[line.held]
    plan.after(line.post[line.send], place[line.recv], np.where(line.held, 3 * late, late))
    plan.after(line.post[recv], place[send], 3 * late)
    if late:
        plan.after(line.post[recv], place[recv], 2 * late)
        plan.after(line.post[send], place[send], 4 * late)
        trips = line.one_sided[~among(line.facts.ops["op"], "put")[line.one_sided]]
        plan.after(line.post[trips], place[trips], 2 * late)


def on_curves(line: Timeline, costs: Costs, late: int) -> Plan:
    plan = _without_transfers(line, np.append(line.send, line.recv), late)
    _eager(plan, line, costs, np.flatnonzero(~costs.rendezvous), late)
    _rendezvous(plan, line, costs, np.flatnonzero(costs.rendezvous), late)
    return plan


def _eager(plan: Plan, line: Timeline, costs: Costs, rows: np.ndarray, late: int) -> None:
    send, recv, costs = line.send[rows], line.recv[rows], costs.take(rows)
    plan.charge(line.post[send], costs.sender)
    arrival = plan.jobs(line.need[recv], costs.receiver)
    plan.after(line.post[send], arrival, costs.latency - costs.receiver + late)
    plan.after(arrival, line.need[recv])
    waits = np.flatnonzero(costs.synchronous & line.ended[send])
    plan.after(line.post[recv[waits]], arrival[waits])
    plan.after(arrival[waits], line.need[send[waits]], (costs.receiver + costs.packet)[waits] + late)


def _rendezvous(plan: Plan, line: Timeline, costs: Costs, rows: np.ndarray, late: int) -> None:
    """The receiver matches the request. Then it fetches the data and acknowledges, or asks for it to be sent."""
    send, recv, costs = line.send[rows], line.recv[rows], costs.take(rows)
    pulled, packet = costs.pulled, np.minimum(costs.packet, costs.latency // 3)
    posting = np.minimum(costs.posting, packet)
    rest = costs.latency - np.where(pulled, packet, 2 * packet)
    plan.charge(line.post[send], posting)
    match = plan.jobs(line.need[recv], np.where(pulled, rest, posting))
    plan.after(line.post[send], match, packet + late)
    plan.after(line.post[recv], match)
    plan.after(match[pulled], line.need[recv[pulled]], 2 * late)
    waits = pulled & line.ended[send]
    plan.after(match[waits], line.need[send[waits]], (rest + packet)[waits] + 3 * late)

    rows = np.flatnonzero(~pulled)
    send, recv, costs, rest = send[rows], recv[rows], costs.take(rows), rest[rows]
    data = plan.jobs(line.need[send], np.clip(costs.sender - posting[rows], 0, rest))
    taking = np.clip(costs.receiver - posting[rows], 0, rest)
    arrival = plan.jobs(line.need[recv], taking)
    plan.after(match[rows], data, packet[rows] + late)
    plan.after(data, arrival, rest - taking + late)
    plan.after(arrival, line.need[recv])
    plan.after(data[line.ended[send]], line.need[send[line.ended[send]]])


def _without_transfers(line: Timeline, ops: np.ndarray, late: int) -> Plan:
    plan = Plan(line)
    plan.replace(line.post[ops], line.posted[ops])
    ops = ops[line.ended[ops]]
    plan.replace(line.since[ops], line.need[ops])
    _other_waits(plan, line, late, whole=True)
    return plan


def _other_waits(plan: Plan, line: Timeline, late: int, whole: bool) -> None:
    """With `whole`, a probe's time after the send began goes too, since the receive will pay for the way."""
    start, end, cause, probes = line.other_waits()
    came = line.facts.key(line.facts.lane(start), line.facts.time(cause))
    place = np.clip(came, start, end)
    plan.replace(start, np.where(probes & whole, end, place))
    plan.after(cause[came <= end], place[came <= end], late)
