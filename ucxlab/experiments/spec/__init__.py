"""What to measure: a sweep's arguments, checked, and the points and jobs that follow from them.

Workers import parts of this, so only `arguments`, `custom`, `file` and `values` may load pydantic.
"""
