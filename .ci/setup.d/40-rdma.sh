# The Soft-RoCE guest of tests/rdma: an emulator, and Debian's kernel unpacked but not installed.
[ "$(uname -m)" = x86_64 ] || exit 0
apt-get install -y -qq --no-install-recommends qemu-system-x86 busybox-static cpio kmod iproute2

kernel=${UCXLAB_TEST_TOOLS:-$HOME/.cache/ucxlab-test-tools}/guest-kernel
if [ ! -e "$kernel/.installed" ]; then
    rm -rf "$kernel"
    mkdir -p "$kernel"
    cd "$kernel"
    package=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2 }')
    apt-get -qq -o APT::Sandbox::User=root download "$package"
    dpkg-deb --extract ./*.deb .
    rm ./*.deb
    # Later Debian releases keep the modules under /usr.
    [ -e lib ] || ln -s usr/lib lib
    depmod --basedir . "$(ls lib/modules)"
    touch .installed
fi
