"""Frames to matplotlib Axes."""
