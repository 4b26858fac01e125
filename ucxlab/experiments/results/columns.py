"""The columns of a sweep's frames, and what each means."""

AXES = {
    "run": "Which of several concatenated sweeps.",
    "workload": "The workload's name.",
    "transport": "The transport that was asked for.",
    "nbytes": "Size of each message.",
    "processes": "Processes that take part.",
    "window": "Operations in flight in a bandwidth workload.",
    "buffers": "Where buffers come from: malloc or ucx, and with -fresh, new for every operation.",
    "iov": "Pieces that each message is split into.",
    "method": "The UCT call of a uct_* workload: short, bcopy or zcopy.",
    "memory": "Memory type of the buffers.",
    "ucx": "The build of UCX.",
}
CALLS = tuple(f"{op}_{method}" for method in ("zcopy", "short", "bcopy") for op in ("am", "put", "get"))
COUNTS = (*CALLS[:3], "rkey_ptr_segments", *CALLS[3:])
TIMES = ("mean_ns", "p50_ns", "p90_ns", "p99_ns")
STATUSES = ("ok", "unsupported", "error", "crashed", "timeout", "corrupt")

FRAME = {
    "point": "Number of the point, the same in each of its repeats.",
    "repeat": "Number of the repeat. Each ran in fresh processes.",
    "ns_per_op": "For latency, the median one-way time; for a get or an atomic, the whole round trip. "
    "For bandwidth, total time over the operations of all processes. For overlap, one exchange.",
    "bytes_per_s": "Derived: `nbytes` over `ns_per_op`. For bibandwidth, both directions together.",
    "protocol": "UCX's protocol in the traced pass.",
    "carried_by": "The transport that carried the payload in the traced pass.",
    **{
        name: "Pieces copied by rndv/rkey_ptr per operation."
        if name == "rkey_ptr_segments"
        else f"UCT {name} calls per operation, all sides together."
        for name in COUNTS
    },
    "mean_ns": "Total time over operations.",
    **{
        f"p{rank}_ns": f"{rank}th percentile of single operations; null for bandwidth."
        for rank in (50, 90, 99)
    },
    "iterations": "Timed iterations.",
    "contention": "Share of the timed run in which a side waited for its core.",
    "status": f"One of {', '.join(STATUSES)}.",
    "message": "Why the status is not ok, or why the traced pass failed.",
}
# These are columns of a sweep that has a `processes` axis, and those of one that has `tag_overlap`.
GROUP = {
    "messages_per_s": "Derived: one over `ns_per_op`, for all processes together. Null for a user's workload.",
    "round_ns": "Total time over rounds, in each of which every sender sends once to each of its targets.",
    "processes_per_core": "On the busiest core. Above 1, the times show the scheduler more than UCX.",
}
OVERLAP = {
    "overlap": "Share of an exchange that hid behind computation: `ns_per_op` + `compute_ns` - `combined_ns`, "
    "over `ns_per_op`, kept between 0 and 1.",
    "compute_ns": "Time of the computation alone.",
    "combined_ns": "Time of an exchange with the computation between its start and its wait.",
}
SUMMARY = {
    "repeats": "Repeats whose status is ok. The figures are medians over them.",
    "ns_per_op_low": "Lower end of the confidence interval of the median.",
    "ns_per_op_high": "Its upper end.",
    "bytes_per_s_low": "Derived from `ns_per_op_high`.",
    "bytes_per_s_high": "Derived from `ns_per_op_low`.",
    "confidence": "The interval's exact level: 0.95 or more from six repeats on, 0.9375 with five.",
    "unstable": "Whether the middle half of the repeats spans more than a fifth of their median.",
    "messages_per_s_low": "Derived from `ns_per_op_high`.",
    "messages_per_s_high": "Derived from `ns_per_op_low`.",
    "overlap_low": "Lower end of the confidence interval of the median overlap.",
    "overlap_high": "Its upper end.",
}
# What a parameter cannot be called: the columns of every table made of results, and their methods' keywords.
TAKEN = {*AXES, *FRAME, *GROUP, *OVERLAP, *SUMMARY} | set(
    """arguments ax axis baseline baseline_ns detoured faster_above faster_below figure first first_byte
    high_nbytes interval iteration kind last last_byte latency_ns low_nbytes mark_protocols note points
    protocols ratio ratio_high ratio_low results self size speedup speedup_high speedup_low time_ns verdict
    by fastest oversubscribed runner_up runner_up_ns tied worst_error x y""".split()  # noqa: SIM905
)


def meaning_of(axis: str) -> str:
    return AXES.get(axis, f"The setting UCX_{axis}." if axis.isupper() else "A parameter of the workload.")
