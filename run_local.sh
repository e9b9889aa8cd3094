#!/usr/bin/env bash
# With arguments, `maskmill build`. Without, builds a sample. Makes its own environment in .venv.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/scripts/environment.sh"

prepare "$root/.venv" -e . 'tokenizers>=1'
python=$root/.venv/bin/python
if (($#)); then
    exec "$python" -P -m maskmill.pipeline build "$@"
fi

"$python" "$root/examples/make_sample.py" "$root/sample-text"
sample=("$python" -P -m maskmill.pipeline build "$root/sample-text/topics.jsonl" --output "$root/sample-shards" --overwrite)
status=0
"${sample[@]}" --tokenizer bert-base-uncased || status=$?
if ((status == 2)); then
    echo "Using a vocabulary made from the sample instead." >&2
    "${sample[@]}" --tokenizer "$root/sample-text/vocab.txt"
elif ((status)); then
    exit "$status"
fi
echo "Look at it with: $root/.venv/bin/maskmill inspect $root/sample-shards"
