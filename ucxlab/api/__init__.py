"""What users call. It is thin, and stands above everything that it offers."""
