# Other builds of UCX, and programs that bring their own, for tests/support/ucx_builds.py.
tools=${UCXLAB_TEST_TOOLS:-$HOME/.cache/ucxlab-test-tools}
mkdir -p "$tools"

# Runs the command unless the folder was completed by this very command.
once() {
    local folder=$tools/$1
    shift
    [ "$(cat "$folder/.installed" 2>/dev/null)" = "$*" ] && return
    rm -rf "$folder"
    "$@" "$folder"
    echo "$*" >"$folder/.installed"
}

# Without dependencies: those are torch and CUDA's libraries, which host memory does not need.
wheels() {
    "${PYTHON:-python3}" -m pip install --quiet --no-deps --no-compile "${@:1:$#-1}" --target "${!#}"
}

conda_forge() {
    micromamba create --quiet --yes --override-channels -c conda-forge "${@:1:$#-1}" --prefix "${!#}"
}

once ucx-1.15 wheels libucx-cu12==1.15.0.post2
once ucx-1.17 wheels libucx-cu12==1.17.0.post1
once ucx-1.19 wheels libucx-cu12==1.19.0
# For when the wheel beside ucxlab is a later one.
once ucx-1.22 wheels 'libucx-cu12==1.22.*'
once ucxx wheels ucxx-cu12==0.52.0 libucxx-cu12==0.52.0
once nixl wheels nixl-cu12==1.5.2
once conda conda_forge ucx=1.22 openmpi=5 mpi4py python=3.11
once mpich conda_forge mpich=5 ucx=1.22
