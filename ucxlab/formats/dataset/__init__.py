"""Exported datasets: Parquet or CSV tables, with a manifest and a card."""
