"""Two ranks bounce 64 bytes and then 1 MiB, ten times each: out with tag 5 and back with tag 6."""

from mpi4py import MPI

world = MPI.COMM_WORLD
for size in [64, 1 << 20]:
    for turn in range(10):
        message, inbox = bytes([turn + 1]) * size, bytearray(size)
        if world.rank == 0:
            world.Send(message, dest=1, tag=5)
            world.Recv(inbox, source=1, tag=6)
        else:
            world.Recv(inbox, source=MPI.ANY_SOURCE, tag=MPI.ANY_TAG)
            world.Isend(inbox, dest=0, tag=6).Wait()
        assert inbox == message
