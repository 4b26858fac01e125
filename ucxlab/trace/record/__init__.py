"""Starting, launching and stopping a recording. Nothing here imports pandas."""
