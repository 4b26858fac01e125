"""Running a sweep: starting workers, relaying between them, and storing each pass."""
