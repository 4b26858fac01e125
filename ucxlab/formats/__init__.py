"""Files that other tools read or wrote."""
