"""What a sweep measured: its folder, its frames, and their statistics."""
