"""Two UCXX workers, each with a progress thread, pass ten tag messages of 64 bytes and ten of 1 MiB."""

import signal
import time

import libucx
import numpy as np


def main():
    # As UCXX's own loader does when CUDA's libraries are installed: late, and with local scope.
    libucx.load_library()
    from ucxx._lib import libucxx as api
    from ucxx._lib.arr import Array

    context = api.UCXContext(feature_flags=(api.Feature.TAG, api.Feature.WAKEUP))
    sender, receiver = workers = [api.UCXWorker(context), api.UCXWorker(context)]
    for worker in workers:
        worker.start_progress_thread(polling_mode=False)
    ep = api.UCXEndpoint.create_from_worker_address(sender, receiver.address, endpoint_error_handling=False)
    for size in [64, 1 << 20]:
        for turn in range(10):
            message, inbox, tag = np.full(size, turn + 1, "u1"), np.zeros(size, "u1"), api.UCXXTag(turn)
            for request in [receiver.tag_recv(Array(inbox), tag), ep.tag_send(Array(message), tag)]:
                while not request.completed:
                    time.sleep(0.0002)
                request.check_error()
            assert (inbox == message).all()
    for worker in workers:
        worker.stop_progress_thread()


signal.alarm(240)
main()
