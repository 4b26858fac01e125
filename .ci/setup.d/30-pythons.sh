# The other versions of Python whose frames the probe reads, for tests/real/test_python_sites.py.
for version in 3.12 3.13 3.14 3.15; do
    folder=${UCXLAB_TEST_TOOLS:-$HOME/.cache/ucxlab-test-tools}/python-$version
    if [ ! -e "$folder/.installed" ]; then
        rm -rf "$folder"
        micromamba create --quiet --yes --override-channels -c conda-forge "python=$version" --prefix "$folder"
        touch "$folder/.installed"
    fi
done
