"""Seeded random programs that use the bindings carelessly. Each call must return or raise `ucxlab.Error`."""

import contextlib
import random
from collections import defaultdict

import pytest
from support.ucx_pair import TLS

import ucxlab
from ucxlab.native.ucx import operations


def careless_program(seed, tls):
    rng, made = random.Random(seed), defaultdict(list)

    def some(kind):
        return rng.choice(made[kind][-4:])

    def buffer():
        nbytes = rng.choice([0, 8, 5000, 300_000])
        return rng.choice([bytearray(nbytes), [bytearray(nbytes), bytearray(3)], some("Memory")])

    def access(call):
        remote = some("RemoteMemory")
        return call(remote._endpoint, remote)

    def by_socket():
        listener = some("Worker").listen()
        made["Endpoint"].append(some("Worker").connect(listener.address, error_handling=True))
        return listener.accept(0.05)

    calls = [
        lambda: context.worker(),
        lambda: context.allocate(400_000),
        lambda: context.map(bytearray(400_000)),
        lambda: some("Worker").connect(some("Worker").address, error_handling=rng.random() < 0.3),
        lambda: some("Endpoint").unpack(some("Memory").pack()),
        lambda: some("Worker").am_handler(rng.randrange(3), len),
        lambda: some("Worker").tag_recv(buffer(), rng.randrange(2)),
        lambda: some("Endpoint").tag_send(buffer(), rng.randrange(2), sync=rng.random() < 0.3),
        lambda: some("Endpoint").am_send(rng.randrange(3), buffer(), header=b"h"),
        lambda: some("Endpoint").stream_send(buffer()),
        lambda: some("Endpoint").stream_recv(buffer()),
        lambda: access(lambda ep, remote: ep.put(buffer(), remote)),
        lambda: access(lambda ep, remote: ep.get(buffer(), remote)),
        lambda: access(lambda ep, remote: ep.atomic("add", remote, 1, fetch=rng.random() < 0.5)),
        lambda: some(rng.choice(["Endpoint", "Worker"])).flush(),
        lambda: some("Worker").progress(),
        lambda: some("Request").cancel(),
        lambda: some("Request").wait(0),
        lambda: some(rng.choice(["Worker", "Endpoint", "Endpoint", "Memory", "RemoteMemory"])).close(),
        *([by_socket] if tls == "tcp" else []),
    ]
    with ucxlab.Context({"TLS": tls}) as context:
        for call in calls[:5] + rng.choices(calls, k=150):
            with contextlib.suppress(ucxlab.Error, IndexError):
                result = call()
                made[type(result).__name__].append(result)
    return made["Request"]


@pytest.mark.parametrize("tls", TLS)
def test_careless_programs_end_with_nothing_pending(tls, monkeypatch):
    monkeypatch.setattr("ucxlab.native.progress.GRACE_S", 0.01)
    requests = [request for seed in range(5) for request in careless_program(seed, tls)]
    assert any(request.status == "ok" for request in requests)
    assert not set(requests) & set(operations.pending())
