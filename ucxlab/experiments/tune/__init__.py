"""The tuner: force each protocol, work out better settings, and confirm them in fresh runs."""
