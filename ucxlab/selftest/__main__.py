"""Tests one transport: REPORT TRANSPORT DEVICE DEVICE_TYPE."""

import itertools
import json
import sys

from ucxlab.selftest.calls import check_uct
from ucxlab.selftest.completions import check_completions
from ucxlab.selftest.messages import check_ucp

if __name__ == "__main__":
    with open(sys.argv[1], "w") as out:
        for outcome in itertools.chain(
            check_uct(*sys.argv[2:4]), check_completions(*sys.argv[2:4]), check_ucp(*sys.argv[2:])
        ):
            print(json.dumps(outcome), file=out, flush=True)
