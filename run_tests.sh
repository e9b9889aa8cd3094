#!/usr/bin/env bash
# Without arguments: ruff, mypy and the tests with `tokenizers` 0.x and 1.x, all but those that need a cluster.
# Arguments go to pytest. `-m flink` and `-m spark` start real clusters, and need JDK 17 and Maven.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/scripts/environment.sh"
cd "$root"

light=$root/.venv-light # tokenizers 1.x, no torch
full=$root/.venv-full   # torch and transformers, which holds tokenizers to 0.23

prepare "$light" -e '.[test]' 'tokenizers>=1'
compile_sources "$light"
if [[ $* =~ -m\ ?(flink|spark) ]]; then
    exec "$light/bin/python" -P -m pytest -n 2 --dist loadfile "$@" # each cluster has a file
fi
prepare "$full" -e '.[dev,gcp,torch]' 'tokenizers<0.24'

if (($# == 0)); then
    "$full/bin/python" -m ruff check .
    "$full/bin/python" -m ruff format --check .
    # mypy can't follow the mapping of the five folders to one namespace, so it gets links to them.
    mkdir -p build/typed/maskmill
    ln -sfn ../../../{schemas,transforms,pipeline,loader,training} build/typed/maskmill/
    (cd build/typed && "$full/bin/python" -m mypy --config-file "$root/pyproject.toml" -p maskmill)
fi

# The second environment runs what the first could not, and what depends on tokenizers (tests/support/environments.py).
# Status 5 means that the arguments chose no test that this environment can run.
"$light/bin/python" -P -m pytest -n auto -m 'not (flink or spark)' --record=build/ran.txt "$@" || (($? == 5 && $#))
"$full/bin/python" -P -m pytest -n auto -m 'not (flink or spark)' --after=build/ran.txt "$@" || (($? == 5 && $#))
