"""soak.py [SECONDS]: runs the C loop at level counts, by default for ten minutes, and shows that nothing grows."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from programs import SELF_ONLY, compile_loop, recording

import ucxlab

SAMPLES = 10

seconds = float(sys.argv[1]) if len(sys.argv) > 1 else 600
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    env = os.environ | SELF_ONLY | recording(folder / "trace", "counts")
    with subprocess.Popen([compile_loop(folder), str(int(seconds * 1e9))], env=env) as loop:
        try:
            for sample in range(1, SAMPLES + 1):
                time.sleep(seconds / SAMPLES)
                resident = re.findall(r"VmRSS:\s*(.*)", Path(f"/proc/{loop.pid}/status").read_text())[0]
                size = sum(file.stat().st_size for file in (folder / "trace").iterdir())
                count = ucxlab.load(folder / "trace").counts["count"].sum()
                print(
                    f"{sample * seconds / SAMPLES:5.0f} s  resident {resident}  trace {size} B  {count:,} messages"
                )
        finally:
            loop.kill()
