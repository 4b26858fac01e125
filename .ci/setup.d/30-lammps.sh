# LAMMPS, a real MPI program for the tests to trace.
apt-get install -y -qq --no-install-recommends lammps lammps-examples
