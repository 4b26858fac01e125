"""Analyses of a trace that is too large for memory, each put together from its spans."""
