"""Trace format 2, which the probe writes."""
