# Dask over UCX, for tests/real/test_dask.py. It runs on the UCXX of 20-ucx-builds.sh, and needs no GPU.
folder=${UCXLAB_TEST_TOOLS:-$HOME/.cache/ucxlab-test-tools}/dask
# Without dependencies, of which these are all but CUDA's libraries and what ucxlab has already.
packages="dask==2026.7.1 distributed==2026.7.1 distributed-ucxx-cu12==0.52.0 nvidia-ml-py==13.620.70 fsspec==2026.9.0
importlib-metadata==8.7.0 locket==1.0.0 msgpack==1.2.4 partd==1.4.2 psutil==7.2.2 pyyaml==6.0.5 sortedcontainers==2.4.0
tblib==3.2.2 toolz==1.2.0 tornado==6.6.2 urllib3==2.8.1 zict==3.0.0 zipp==4.1.2"

if [ "$(cat "$folder/.installed" 2>/dev/null)" != "$packages" ]; then
    rm -rf "$folder"
    "${PYTHON:-python3}" -m pip install --quiet --no-deps --target "$folder" $packages
    echo "$packages" >"$folder/.installed"
fi
