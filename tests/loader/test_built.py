"""The loader on what the builder really writes."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from maskmill.loader import ShardDataset
from maskmill.loader.reading.vocabulary import vocabulary_hash
from maskmill.schemas import Mixture, UsageError, read_manifest
from support import decoded
from support.building import build_toy
from support.plain import Collator, Loader, MixtureLoader
from support.synthetic import bag, batch_row, rows_of
from support.tampering import edited_manifest
from support.toy import toy_documents, write_tokenizer


@pytest.mark.parametrize(
    "options",
    [
        {"family": "wordpiece", "num_shards": 3},
        {"family": "bpe", "packing": "none", "masking": "span"},
        {"family": "wordpiece", "objective": "nsp", "num_shards": 2},
        {"family": "unigram", "objective": "sop", "packing": "best-fit"},
    ],
    ids=str,
)
def test_built_shards_load_as_their_stored_rows(tmp_path, options):
    folder = build_toy(tmp_path, toy_documents(120), dupe_factor=2, validation_fraction=0.2, **options)
    manifest = read_manifest(folder)

    def stored(split, epoch):
        rows = [row for row in decoded.rows_of(folder, split) if row.get("dupe", epoch) == epoch]
        return [
            batch_row(row, 0 if "dupe" in row else epoch, manifest.config, manifest.special_ids.pad)
            for row in rows
        ]

    loader = Loader(folder, batch_size=1)
    for epoch in range(2):
        assert bag(rows_of(*loader)) == bag(stored("train", epoch))
    assert bag(rows_of(*Loader(folder, split="validation"))) == bag(stored("validation", 0))
    assert rows_of(Collator(folder)(list(ShardDataset(folder, passes=2)))) == stored("train", 0) + stored(
        "train", 1
    )

    def predicted(rows):
        return [sum(label != -100 for label in row["labels"]) for row in rows]

    if manifest.config.masking == "token":  # the loader's budget is the builder's
        static, dynamic = (rows_of(*Loader(folder, dynamic_masking=switch)) for switch in (False, True))
        assert predicted(dynamic) == predicted(static)


@pytest.mark.parametrize("family", ["wordpiece", "bpe", "unigram"])
def test_the_vocabulary_hash_of_a_released_dataset_is_derived(tmp_path, family):
    folder = build_toy(tmp_path, toy_documents(10), family=family)
    manifest = read_manifest(folder)
    assert vocabulary_hash(str(folder), replace(manifest, vocabulary_hash=None)) == manifest.vocabulary_hash


def build_with_vocabulary(folder, change):
    tokenizer = Path(write_tokenizer(folder / "changed"))
    file = tokenizer if tokenizer.is_file() else tokenizer / "tokenizer.json"
    definition = json.loads(file.read_text())
    change(definition["model"]["vocab"])
    file.write_text(json.dumps(definition))
    return build_toy(folder, toy_documents(30), tokenizer=tokenizer)


def test_rows_of_another_vocabulary_of_the_same_size_are_refused(tmp_path):
    def swap_last_two(vocab):
        a, b = list(vocab)[-2:]
        vocab[a], vocab[b] = vocab[b], vocab[a]

    ours, other = (build_with_vocabulary(tmp_path / n, c) for n, c in [("a", len), ("b", swap_last_two)])
    with edited_manifest(other) as manifest:
        del manifest["vocabulary_hash"]  # as the first release wrote it
    assert len(Collator(other)([ShardDataset(other, passes=1)[0]])["labels"]) == 1
    with pytest.raises(UsageError, match="another vocabulary"):
        Collator(ours)([ShardDataset(other, passes=1)[0]])
    with pytest.raises(UsageError, match="'a' and 'b' differ in their vocabulary"):
        MixtureLoader(Mixture(sources={"a": ours, "b": other}), batch_size=1)


def test_drawn_masks_use_no_id_from_a_gap_in_the_vocabulary(tmp_path):
    def add_gap(vocab):
        sizes.append(len(vocab))
        vocab["far"] = 5000

    sizes = []
    loader = Loader(build_with_vocabulary(tmp_path, add_gap), batch_size=1, masked_lm_prob=1)
    seen = {token for _ in range(10) for row in rows_of(*loader) for token in row["input_ids"]}
    assert {token for token in seen if token >= sizes[0]} == {5000}
