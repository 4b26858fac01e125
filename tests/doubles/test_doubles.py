"""The bindings and the probe on the doubles of mlx5."""

from pathlib import Path

from support import run_python
from support.doubles import module, with_doubles
from support.programs import rows
from support.ucx_builds import build

import ucxlab


def test_tagged_messages_that_arrive_in_pieces_are_not_mixed():
    run_python(
        """
        from ucxlab import uct

        far, *senders = (uct.Interface("rc_mlx5", config={"RC_TM_ENABLE": "y"}) for _ in range(3))
        arrived, sent = [], [(2**63 + 5, bytes([number]) * (20_000 + number)) for number in range(2)]
        far.tag_handler(lambda tag, data: arrived.append((tag, bytes(data))))
        endpoints = [sender.connect(far) for sender in senders]
        requests = [ep.tag_eager_zcopy([data[:9], data[9:]], tag) for ep, (tag, data) in zip(endpoints, sent)]
        assert not any(request.done for request in requests)
        uct.wait_until(lambda: len(arrived) == 2, 60)
        assert sorted(arrived) == sent, [len(data) for _, data in arrived]
        assert [request.wait(60).nbytes for request in requests] == [20_000, 20_001]
        """,
        env=with_doubles(),
    )


def test_the_probe_does_not_signal_sends_that_the_program_left_unsignalled(tmp_path):
    program = build().compile(Path(__file__).with_name("no_completion.c"), "-shared", "-fPIC")
    code = """
        import contextlib, ctypes, sys, ucxlab

        near, far = ucxlab.uct.Interface("rc_mlx5"), ucxlab.uct.Interface("rc_mlx5")
        far.am_handler(0, len)
        ep, signalled = near.connect(far), ctypes.c_uint.in_dll(ctypes.CDLL(sys.argv[1]), "signalled_entries")
        for watching in (contextlib.nullcontext(), ucxlab.record(sys.argv[3])):
            signalled.value = 0
            with watching:
                ctypes.CDLL(sys.argv[2]).send_without_completions(ctypes.c_void_p(ep.handle), 100)
                ep.flush().wait(60)
            print(signalled.value, flush=True)
        """
    lines = run_python(code, module(), program, tmp_path, env=with_doubles()).stdout.splitlines()
    # The 65th send is signalled, and so is the flush's own entry.
    assert lines == ["1" * 100, "2"] * 2
    assert rows(ucxlab.load(tmp_path).transfers, "nbytes", "status") == [(1000, None)] * 100
