# Debian's UCX and Open MPI, and network namespaces.
apt-get install -y -qq libucx-dev ucx-utils openmpi-bin libopenmpi-dev iproute2
