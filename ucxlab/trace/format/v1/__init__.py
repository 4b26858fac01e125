"""Format 1. It may gain kinds, flags and header fields where there were zeros; nothing in it ever changes."""
