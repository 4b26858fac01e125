"""Exports, and readers for other tools' output."""
