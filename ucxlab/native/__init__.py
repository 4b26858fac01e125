"""Finding and loading UCX."""
