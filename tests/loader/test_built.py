"""The loader on what the builder really writes."""

import pytest

from maskmill.loader import Collator, Loader, ShardDataset
from maskmill.schemas import read_manifest
from support import decoded
from support.building import build_toy
from support.synthetic import bag, batch_row, rows_of
from support.toy import toy_documents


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
