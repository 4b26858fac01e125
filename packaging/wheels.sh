#!/usr/bin/env bash
# Builds manylinux wheels into dist/, for the processors named as arguments. `make wheel` runs it.
# It needs micromamba, for conda-forge's compilers and their glibc 2.28, and build and auditwheel on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
out=$(realpath -m "${UCXLAB_DIST:-dist}")
tools=${UCXLAB_WHEEL_TOOLS:-$HOME/.cache/ucxlab-wheel-tools}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

python -m build --quiet --sdist --no-isolation --skip-dependency-check --outdir "$scratch"
for arch in "$@"; do
    compiler=$tools/$arch/bin/$arch-conda-linux-gnu-gcc
    if [ ! -x "$compiler" ]; then
        micromamba create --quiet --yes --override-channels -c conda-forge --prefix "$tools/$arch" \
            "gcc_impl_linux-${arch#x86_}=14" "sysroot_linux-${arch#x86_}=2.28"
    fi
    platform=manylinux_2_28_$arch
    work=$scratch/$arch
    python -m pip install --quiet --no-deps --no-compile --only-binary :all: --platform "$platform" \
        --target "$work/ucx" 'libucx-cu12==1.22.*'
    tar -xf "$scratch"/*.tar.gz -C "$work" --strip-components 1
    # The flags replace those that this Python was built with, which may name its own folders.
    CC=$compiler LDSHARED="$compiler -shared" CFLAGS="-O2 -DNDEBUG" LDFLAGS=-s \
        _PYTHON_HOST_PLATFORM=linux-$arch UCXLAB_BUILD_UCX=$work/ucx/libucx \
        python -m build --quiet --wheel --no-isolation --skip-dependency-check --outdir "$work/raw" "$work"
    # UCX opens its CUDA modules only where NVIDIA's driver is, and finds its own parts beside itself.
    auditwheel repair --wheel-dir "$work/checked" "$work"/raw/*.whl \
        --exclude 'libcuda*' --exclude 'libnvidia-ml*' --exclude 'libuc[mst].so.0'
    # auditwheel names the oldest glibc that has the symbols. The wheel promises the one that it was built for.
    if [[ ! $(ls "$work/checked") =~ manylinux_2_([0-9]+) ]] || ((BASH_REMATCH[1] > 28)); then
        echo "The wheel for $arch needs more than glibc 2.28." >&2
        exit 1
    fi
    python -m wheel tags --remove --platform-tag "$platform" "$work"/checked/*.whl
    mkdir -p "$out"
    mv "$work"/checked/*.whl "$out"
done
