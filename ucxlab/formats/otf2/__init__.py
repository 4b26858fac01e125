"""A trace as an OTF2 archive, for Vampir, ViTE and Pipit. `records` says what goes in, and `archive` writes it."""
