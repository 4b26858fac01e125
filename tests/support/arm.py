"""The probe and UCX 1.22 for aarch64, under QEMU's emulator of single programs."""

import shutil
from pathlib import Path

from support import ROOT, TOOLS, need, run
from support.ucx_builds import compile_c

COMPILER = "aarch64-linux-gnu-gcc"
UCX = TOOLS / "ucx-aarch64" / "libucx"
PROBE = ROOT / "ucxlab" / "trace" / "probe"


class Arm:
    def __init__(self, folder):
        need(
            shutil.which(COMPILER) and shutil.which("qemu-aarch64") and UCX.exists(),
            "a compiler, an emulator and UCX for aarch64 (.ci/setup.d/40-arm.sh)",
        )
        self.probe, self.root = folder / "libucxlab_probe.so", folder / "root"
        run(
            *(COMPILER, "-shared", "-fPIC", "-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror"),
            *("-fvisibility=hidden", "-D_GNU_SOURCE", "-I", PROBE, "-isystem", UCX / "include"),
            *sorted(PROBE.glob("*/*.c")),
            *("-o", self.probe, "-Wl,-z,nodelete,-z,now,-Bsymbolic-functions"),
        )
        # The emulator looks for each file under this folder first. With the host's own clock source, the
        # probe would never read Arm's counter.
        source = self.root / "sys/devices/system/clocksource/clocksource0/current_clocksource"
        source.parent.mkdir(parents=True)
        source.write_text("arch_sys_counter\n")
        (self.root / "lib").symlink_to(Path("/usr/aarch64-linux-gnu/lib"))

    def command(self, source):
        """Runs a C file of tests/programs. Under `ucxlab record`, this probe takes the place of the host's."""
        lib = UCX / "lib"
        flags = ("-isystem", UCX / "include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lucp", "-luct", "-lucs")
        program = compile_c(COMPILER, source, *flags, "-pthread")
        return [
            "qemu-aarch64",
            "-cpu",
            "neoverse-n1",
            "-L",
            self.root,
            "-E",
            f"LD_PRELOAD={self.probe}",
            program,
        ]
