"""Functions from frames to frames."""
