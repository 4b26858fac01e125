"""The timeline that pans and zooms: `widget` in a notebook, `embedded` in a report.

`layers` takes what is drawn from the frames, `store` keeps it so that any window is quick to read, and
`scenes` packs a window for the scripts in `static`, which draw it.
"""
