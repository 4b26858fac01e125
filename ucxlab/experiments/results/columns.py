"""The columns of a sweep's frames, and what each means."""

AXES = {
    "run": "Which of several concatenated sweeps.",
    "workload": "The workload's name.",
    "transport": "The transport that was asked for.",
    "nbytes": "Size of each message.",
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
    "For bandwidth, total time over operations.",
    "bytes_per_s": "Derived: `nbytes` over `ns_per_op`. For bibandwidth, both directions together.",
    "protocol": "UCX's protocol in the traced pass.",
    "carried_by": "The transport that carried the payload in the traced pass.",
    **{
        name: "Pieces copied by rndv/rkey_ptr per operation."
        if name == "rkey_ptr_segments"
        else f"UCT {name} calls per operation, both sides together."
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
SUMMARY = {
    "repeats": "Repeats whose status is ok. The figures are medians over them.",
    "ns_per_op_low": "Lower end of the confidence interval of the median.",
    "ns_per_op_high": "Its upper end.",
    "bytes_per_s_low": "Derived from `ns_per_op_high`.",
    "bytes_per_s_high": "Derived from `ns_per_op_low`.",
    "confidence": "The interval's exact level: 0.95 or more from six repeats on, 0.9375 with five.",
    "unstable": "Whether the middle half of the repeats spans more than a fifth of their median.",
}
