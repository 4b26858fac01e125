# Fortran for MPI's bindings, and EZTrace, whose counts of calls ours are held to.
apt-get install -y -qq --no-install-recommends gfortran eztrace otf2-tools
