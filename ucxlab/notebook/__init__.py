"""Widgets, the cell magic, HTML displays and the report."""
