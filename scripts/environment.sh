# Sourced by run_local.sh and run_tests.sh: makes and reuses Python environments inside the checkout.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

find_python() {
    local candidate
    for candidate in "${PYTHON:-python3}" python3.13 python3.12 python3.11; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "maskmill needs Python 3.11 or later; install it, or name it with PYTHON=/path/to/python" >&2
    return 1
}

# install_into ENVIRONMENT ARGUMENT...: uv takes seconds where pip takes minutes, but only pip reads pip's settings.
install_into() {
    local python=$1/bin/python
    shift
    { "$python" -m pip install -q uv && "$python" -m uv pip install -q --compile-bytecode -p "$python" "$@"; } 2>/dev/null ||
        "$python" -m pip install -q "$@"
}

# prepare ENVIRONMENT ARGUMENT...: installs once, and again when pyproject.toml or the arguments change.
prepare() {
    local environment=$1 python stamp
    shift
    stamp=$({ cat "$root/pyproject.toml"; echo "$root $*"; } | cksum)
    if [[ $(cat "$environment/stamp" 2>/dev/null) != "$stamp" ]] || ! "$environment/bin/python" -c '' 2>/dev/null; then
        python=$(find_python)
        echo "Installing into $environment ..." >&2
        "$python" -m venv "$environment" >&2
        (cd "$root" && PIP_DISABLE_PIP_VERSION_CHECK=1 install_into "$environment" "$@" >&2)
        echo "$stamp" >"$environment/stamp"
    fi
}

# compile_sources ENVIRONMENT: as an install does. Where Python may not cache them, each process would do it anew.
compile_sources() {
    "$1/bin/python" -m compileall -q "$root"/{schemas,transforms,pipeline,loader,training}
}
