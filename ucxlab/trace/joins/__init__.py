"""The stages from events to frames."""
