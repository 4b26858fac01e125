! Known calls on two ranks, through the binding that BINDING chooses: 77, 90 or 2008.
program calls
#if BINDING == 2008
  use mpi_f08
  implicit none
  type(MPI_Request) :: requests(3)
  type(MPI_Status) :: status
  type(MPI_Comm) :: copy
  type(MPI_File) :: file
#else
#if BINDING == 90
  use mpi
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
  integer :: requests(3), status(MPI_STATUS_SIZE), copy, file
#endif
  integer :: rank, other, error, i, count, sent(4), received(8)
  double precision :: values(3)
  logical :: flag
  character(len=4096) :: path

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  other = 1 - rank
  sent = rank + 1
  values = rank + 1
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, error)
  call MPI_Isend(sent, 4, MPI_INTEGER, other, 5, copy, requests(1), error)
  call MPI_Isend(sent, 1, MPI_INTEGER, other, 6, copy, requests(2), error)
  call MPI_Recv(received, 8, MPI_INTEGER, other, 5, copy, status, error)
  call MPI_Get_count(status, MPI_INTEGER, count, error)
  call MPI_Irecv(received, 8, MPI_INTEGER, other, MPI_ANY_TAG, copy, requests(3), error)
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE, error)
  call MPI_Waitall(3, requests, MPI_STATUSES_IGNORE, error)
  call MPI_Waitall(0, requests, MPI_STATUSES_IGNORE, error)
  do i = 1, 50
    call MPI_Iprobe(other, 9, copy, flag, MPI_STATUS_IGNORE, error)
  end do
  call MPI_Allreduce(MPI_IN_PLACE, values, 3, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
  call get_command_argument(1, path)
  call MPI_File_open(MPI_COMM_WORLD, trim(path), MPI_MODE_CREATE + MPI_MODE_WRONLY, MPI_INFO_NULL, file, error)
  call MPI_File_close(file, error)
  print '(A, 3I2)', 'got', count, received(1) + rank, int(values(3))
  call MPI_Finalize(error)
end program
