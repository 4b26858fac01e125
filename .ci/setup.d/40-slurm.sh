# A one-node Slurm, which tests/experiments/test_launchers.py configures, starts and stops by itself.
apt-get install -y -qq --no-install-recommends slurmctld slurmd slurm-client munge
