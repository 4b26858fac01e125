"""Known calls on two ranks."""

import os
from array import array

from mpi4py import MPI


def exchange(world):
    other, received, total = 1 - world.rank, bytearray(3), array("i", [world.rank])
    copy = world.Dup()
    request = copy.Irecv(received, other, 4)
    for _ in range(50):
        request.Test()
    copy.Barrier()
    copy.Send(b"abc", other, 4)
    request.Wait()
    copy.Allreduce(MPI.IN_PLACE, total)
    copy.Free()
    os.write(1, f"got {bytes(received)} {total[0]}\n".encode())


exchange(MPI.COMM_WORLD)
