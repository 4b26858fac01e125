"""Sweeps and the tuner."""


class SweepWarning(UserWarning):
    """A sweep's results are usable but deserve care; the message says why."""
