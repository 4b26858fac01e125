# A compiler and an emulator for aarch64, and UCX's own wheel for it: tests/real/test_arm.py.
[ "$(uname -m)" = x86_64 ] || exit 0
apt-get install -y -qq --no-install-recommends gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user

folder=${UCXLAB_TEST_TOOLS:-$HOME/.cache/ucxlab-test-tools}/ucx-aarch64
if [ ! -e "$folder/.installed" ]; then
    "${PYTHON:-python3}" -m pip install --quiet --no-deps --no-compile --upgrade --only-binary :all: \
        --platform manylinux_2_28_aarch64 libucx-cu12==1.22.0 --target "$folder"
    touch "$folder/.installed"
fi
