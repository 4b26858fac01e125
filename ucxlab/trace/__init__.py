"""Recording traces and reading them into frames."""
