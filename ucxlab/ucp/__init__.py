"""The UCP layer."""
