"""A trace that is too large for memory: joined one span of time after another, and kept as Parquet."""
