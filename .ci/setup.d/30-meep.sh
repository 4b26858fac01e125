# Meep, a real MPI program for benchmarks/prediction.py.
apt-get install -y -qq --no-install-recommends meep-openmpi
