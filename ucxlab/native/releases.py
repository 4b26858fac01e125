"""What differs between releases of UCX. The probe's own list is in trace/probe/compat."""

Release = tuple[int, ...]

OLDEST = (1, 13)

#: What the probe does only on a UCX that passes its checks, in the order of the bits of `enum ability`.
ABILITIES = {
    "protocols": "UCX's own protocol names",
    "tag_packets": "tag packets and messages",
    "am_packets": "active messages' packets",
    "rma_packets": "emulated gets and atomics",
    "segments": "rkey_ptr segments",
    "memory_types": "detected types of memory",
    "scatter_gather": "scatter-gather calls",
}

#: By UCX's number. Every release has these,
COMMON_MEMORY_TYPES = ("host", "cuda", "cuda-managed", "rocm", "rocm-managed")
#: and later ones add to the end.
MEMORY_TYPES = (*COMMON_MEMORY_TYPES, "rdma", "ze-host", "ze-device", "ze-managed", "gaudi")

_ERRORS = (
    "No pending message",
    "No resources are available to initiate the operation",
    "Input/output error",
    "Out of memory",
    "Invalid parameter",
    "Destination is unreachable",
    "Address not valid",
    "Function not implemented",
    "Message truncated",
    "No progress",
    "Provided buffer is too small",
    "No such element",
    "Failed to connect some of the requested endpoints",
    "No such device",
    "Device is busy",
    "Request canceled",
    "Shared memory error",
    "Element already exists",
    "Index out of range",
    "Operation timed out",
    "User-defined limit was reached",
    "Unsupported operation",
    "Operation rejected by remote peer",
    "Endpoint is not connected",
    "Connection reset by remote peer",
)
#: The wording of ucs_status_string, by status. Later releases add to it.
ERROR_NAMES = {**{-1 - place: name for place, name in enumerate(_ERRORS)}, -80: "Endpoint timeout"}

#: UCX prints this count as if it were a time, and so differently in every run.
MISPRINTED_SETTINGS = frozenset({"UCX_DYNAMIC_TL_PROGRESS_FACTOR"})

#: From 1.21, how long UCX waits for other threads to leave mmap before patching it: 0.4 s in all.
MMAP_GRACE_SETTING = "UCX_MEM_BISTRO_GRACE_DURATION"


def breaks_bitwise_fetches(release: Release) -> bool:
    """Debian's build stores a wrong result for a fetching and, or or xor on shared memory."""
    return release < (1, 14)


def takes_lists_for_rma(release: Release) -> bool:
    return release >= (1, 16)


def leaves_am_handlers_unset(release: Release) -> bool:
    """A message for an id with no handler then reads past the table, or calls an entry that was never set."""
    return release < (1, 22)


def progress_entry_extra_bytes(release: Release) -> int:
    """How much longer than in our headers the entries are that the inline uct_worker_progress walks."""
    return 8 if release < (1, 16) else 0
