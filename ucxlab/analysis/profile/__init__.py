"""Where the time in MPI and UCX went, by place in the program. From events, or from `totals`."""

from ucxlab.analysis.profile.grouping import GROUPINGS, profile

__all__ = ["GROUPINGS", "profile"]
