"""Stages from events to frames. `join` calls them in order; none changes what it is given."""
