#!/usr/bin/env bash
# benchmarks/run.sh CORPUS... [--tables NAME...] [--rounds N]: maskmill beside its peers (docs/speed.md).
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/environment.sh"

prepare "$root/.venv-light" -e '.[test]' 'tokenizers>=1'
# Without torch, whose import would only slow the peers down.
prepare "$root/.venv-peers" -e . 'tokenizers<0.24' 'transformers>=5' datasets datatrove orjson regex \
    nanotoken gigatoken py-spy
compile_sources "$root/.venv-light"
export PYTHONPATH=$root/tests # for its writer of MDS
exec "$root/.venv-light/bin/python" "$root/benchmarks/speed.py" --peer-python "$root/.venv-peers/bin/python" "$@"
