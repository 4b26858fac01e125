"""What runs in a sweep's fresh processes. Nothing here imports pandas."""
