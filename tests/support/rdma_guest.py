"""Boots an emulated machine with a Soft-RoCE device, no network card, and this one's files read-only."""

import gzip
import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support import TOOLS, need, run

KERNEL = TOOLS / "guest-kernel"
MODULES = ["virtio_pci", "9pnet_virtio", "9p", "dummy", "crc32_generic", "ib_uverbs", "rdma_rxe", "rdma_ucm"]
DEVICE = "rxe0:1"

# The guest's first process. /run/out is the one folder of the host's that it can write to.
INIT = """#!/busybox sh
/busybox mkdir /host
for module in /modules/*; do /busybox insmod $module; done
/busybox mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=524288 host /host
/busybox mount -t proc proc /host/proc
/busybox mount -t sysfs sys /host/sys
/busybox mount -t devtmpfs dev /host/dev
/busybox mkdir -p /host/dev/shm
/busybox mount -t tmpfs shm /host/dev/shm
/busybox mount -t tmpfs run /host/run
/busybox mkdir /host/run/out /host/run/work
/busybox mount -t 9p -o trans=virtio,version=9p2000.L,msize=524288 out /host/run/out
/busybox chroot /host /bin/bash /run/out/script.sh
/busybox sync
/busybox poweroff -f
"""

PROLOGUE = """
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run/work TMPDIR=/run/work
ip link set lo up
ip link add dummy0 type dummy
ip address add 192.0.2.1/24 dev dummy0
ip link set dummy0 up
rdma link add rxe0 type rxe netdev dummy0
ulimit -l unlimited
cd /run/work
"""


def boot(steps, env, folder, timeout):
    """Run each named command in the guest, in an empty folder that is then copied to `folder`.

    Step NAME also leaves NAME.log, with its output, and NAME.status.
    """
    if platform.machine() != "x86_64":
        pytest.skip("the guest runs this machine's programs, and is x86-64")
    installed = (KERNEL / ".installed").exists() and shutil.which("qemu-system-x86_64")
    need(installed, "QEMU and a guest kernel (.ci/setup.d/40-rdma.sh)")
    lines = [PROLOGUE, *(f"export {name}={shlex.quote(str(value))}" for name, value in env.items())]
    for name, command in steps.items():
        words = shlex.join(map(str, command))
        lines.append(
            f"timeout {timeout // 2} {words} >/run/out/{name}.log 2>&1; echo $? >/run/out/{name}.status"
        )
    (folder / "script.sh").write_text("\n".join([*lines, "cp -r . /run/out\n"]))

    version = next((KERNEL / "lib" / "modules").iterdir()).name
    share = "local,security_model=none,multidevs=remap"
    return run(
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-smp", "2", "-m", "2G", "-nic", "none"),
        *("-display", "none", "-monitor", "none", "-serial", "stdio", "-no-reboot"),
        *("-kernel", KERNEL / "boot" / f"vmlinuz-{version}", "-initrd", _initramfs(folder, version)),
        *("-append", "console=ttyS0 quiet panic=-1 mitigations=off"),
        *("-virtfs", f"{share},path=/,mount_tag=host,readonly=on"),
        *("-virtfs", f"{share},path={folder},mount_tag=out"),
        stdin=subprocess.DEVNULL,
        errors="replace",
        timeout=timeout,
    ).stdout


def _initramfs(folder, version):
    root = folder / "initramfs"
    (root / "modules").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "busybox")
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    modprobe = shutil.which("modprobe", path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    plan = run(
        modprobe, "--show-depends", "--all", "--dirname", KERNEL, "--set-version", version, *MODULES
    ).stdout
    files = dict.fromkeys(Path(line.split()[1]) for line in plan.splitlines() if line.startswith("insmod"))
    for index, file in enumerate(files):
        shutil.copy(file, root / "modules" / f"{index:02}-{file.name}")
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*"))).encode()
    archive = subprocess.run(
        ["cpio", "--quiet", "-oH", "newc"], input=names, cwd=root, capture_output=True, check=True
    )
    image = folder / "initramfs.gz"
    image.write_bytes(gzip.compress(archive.stdout, 1))
    return image
