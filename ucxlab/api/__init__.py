"""What users call. It is thin, and stands above everything that it offers."""

import os
import resource

# Arrow's own allocator sets a gibibyte of addresses aside, which `ulimit -v` counts. It chooses when it is imported.
if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
