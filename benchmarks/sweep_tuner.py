"""`ucx_perftest tag_lat` under the tuner's settings, against the defaults and against known good settings."""

import sys

import numpy as np
from sweep_perftest import perftest_ns

import ucxlab
from ucxlab.units import format_size, format_time

CASES = {
    "cma": ("16k..128k", 3000, {"RNDV_THRESH": "inf"}),
    "tcp": ("1M..4M", 30, {"RNDV_SCHEME": "put_zcopy"}),
}


def main(rounds: int) -> None:
    for transport, (sizes, iterations, known) in CASES.items():
        tuning = ucxlab.tune(transport, "tag_latency", sizes)
        print(f"\n{tuning}\n\n| transport | size | default | known | tuned | tuned speed / best other |")
        print("| --- | --- | --- | --- | --- | --- |")
        for nbytes in tuning.sizes["nbytes"]:
            times = np.array(
                [
                    [
                        perftest_ns("tag_latency", transport, nbytes, iterations, **settings)
                        for settings in ({}, known, tuning.settings)
                    ]
                    for _ in range(rounds)
                ]
            )
            medians = np.median(times, axis=0)
            share = np.median(times[:, medians[:2].argmin()] / times[:, 2])
            shown = " | ".join(map(format_time, medians))
            print(f"| {transport} | {format_size(nbytes)} | {shown} | {share:.2f} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 7)
