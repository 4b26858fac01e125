"""Sweeps and the tuner."""
