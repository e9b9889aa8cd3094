"""The hub's tokenizers on real corpora."""

import gzip
import itertools
import json
import re

import numpy as np
import pyarrow as pa
import pytest
from huggingface_hub import hf_hub_download

from maskmill.pipeline import build
from maskmill.schemas import Config
from support import SHARED, needs_shared
from support.decoded import document_id, documents_of, library_ids
from support.toy import write_jsonl

pytestmark = needs_shared
TOKENIZERS = ["bert-base-uncased", "roberta-base", "xlm-roberta-base", "answerdotai/ModernBERT-base"]
MULTILINGUAL = sorted((SHARED / "corpus/multilingual").glob("*.gz"))
LITERALS = re.compile(r"</?s>|<(pad|unk|mask)>|\[(PAD|UNK|CLS|SEP|MASK)\]")


def texts_of(path, count=None):
    with gzip.open(path) as lines:
        records = itertools.islice(lines, count)
        return [re.sub("\r\n?", "\n", json.loads(line)["text"]).strip() for line in records]


def table_of(folder, manifest):
    return pa.concat_tables(pa.ipc.open_stream(folder / shard.path).read_all() for shard in manifest.shards)


def flat(column, depth=1):
    array = column.combine_chunks()
    for _ in range(depth):
        array = array.flatten()
    return array.to_numpy().astype(np.int64)


@pytest.mark.parametrize("name", TOKENIZERS)
def test_the_tokens_are_the_tokenizers_in_every_language(tmp_path, name):
    paths = [*MULTILINGUAL, *sorted((SHARED / "corpus/english").glob("*.gz"))]
    texts = {
        text[:20_000].strip() for path in paths for text in texts_of(path, 12) if not LITERALS.search(text)
    }
    build(
        write_jsonl(tmp_path / "c.jsonl", texts),
        tmp_path / "out",
        Config(tokenizer=name, dupe_factor=1, allow="unknown-tokens"),
        workers=1,
    )
    expected = library_ids(hf_hub_download(name, "tokenizer.json"), texts)
    assert documents_of(tmp_path / "out") == dict(zip(map(document_id, texts), expected, strict=True))


def test_english_rows_are_full_and_small(tmp_path, capsys):
    manifest = build(SHARED / "corpus/english", tmp_path, Config(tokenizer="bert-base-uncased"), workers=2)
    assert capsys.readouterr().err.startswith("Using 2 workers")
    assert manifest.fingerprint == "c48293a2ed3e1e46788c374f501e154b"
    table = table_of(tmp_path, manifest)
    tokens, seen = len(flat(table["input_ids"])), flat(table["masked_lm_replacements"], 2)
    assert tokens - 2 * len(flat(table["sequence_lengths"])) == 12_605_934
    assert tokens / len(table) / 512 >= 0.998
    assert sum(shard.bytes for shard in manifest.shards) / tokens <= 8.5
    assert len(seen) / 10 / tokens == pytest.approx(0.15, abs=0.001)
    assert np.mean(seen == 103) == pytest.approx(0.8, abs=0.001)


@pytest.mark.parametrize("shards", [1, 4])
@pytest.mark.parametrize("run", [0, 1])
def test_pairs_have_the_statistics_of_berts_own_script(tmp_path, run, shards):
    reference = json.loads((SHARED / "reference/bert_statistics.json").read_text())["runs"][run]
    options = {name: reference[name] for name in ("max_seq_length", "max_predictions_per_seq")}
    config = Config(tokenizer="bert-base-uncased", objective="nsp", num_shards=shards, **options)
    manifest = build(SHARED / "reference/sentences.txt", tmp_path, config, workers=1)
    table = table_of(tmp_path, manifest)
    lengths = flat(table["sequence_lengths"])
    found = {
        "examples": len(table),
        "mean_length": lengths.mean(),
        "share_full_length": np.mean(lengths == options["max_seq_length"]),
        "mean_length_a": flat(table["first_lengths"]).mean() - 2,
        "share_random_next": flat(table["next_sentence_labels"]).mean(),
        "mean_predictions": len(flat(table["masked_lm_positions"], 2)) / len(table),
    }
    deviations = {name: abs(found[name] - s["mean"]) / s["sd"] for name, s in reference["statistics"].items()}
    assert max(deviations.values()) < 4, deviations


@pytest.mark.parametrize("masking", ["word", "span"])
@pytest.mark.parametrize("name", ["zh-wiki", "ja-book", "th-xquad", "hi-xquad"])
def test_whole_words_keep_the_rate_where_a_word_is_many_tokens(tmp_path, name, masking):
    path = SHARED / f"corpus/multilingual/{name}.jsonl.gz"
    counts = build(
        path, tmp_path, Config(tokenizer="roberta-base", masking=masking, dupe_factor=1), workers=1
    ).counts
    assert counts["train"]["predictions"] / counts["train"]["tokens"] == pytest.approx(0.15, abs=0.01)
