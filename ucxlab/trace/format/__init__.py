"""A reader for each stored version of a trace. All give the same `events` and the same `process`."""
