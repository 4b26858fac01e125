# Fortran for MPI's bindings, HPCC, and EZTrace, whose counts of calls ours are held to.
apt-get install -y -qq --no-install-recommends gfortran hpcc eztrace otf2-tools
