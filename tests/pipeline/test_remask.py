import pytest

from maskmill.pipeline.cli import main
from maskmill.schemas.config import flag
from support.building import build_toy, files_in
from support.decoded import manifest_of, rows_of, shard_bytes
from support.toy import toy_documents, write_jsonl

DOCUMENTS = toy_documents(200) + ["ba ko mi lu"] * 2000
LAYOUT = {"shard_tokens": 5000, "validation_fraction": 0.1, "dupe_factor": 3}


def remask(source, output, *more, **changes):
    options = [f"{flag(name)}={value}" for name, value in changes.items()]
    return main(["remask", str(source), "--output", str(output), "--workers=1", *options, *more])


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("wordpiece", {"masked_lm_prob": 0.3, "dupe_factor": 1, "validation_masked_lm_prob": 0.15}),
        ("bpe", {"masking": "span", "mask_token_prob": 0.9}),
        (
            "unigram",
            {"masking": "word", "max_predictions_per_seq": 4, "dupe_factor": 400, "allow": "mask-rate"},
        ),
    ],
)
def test_remasking_equals_a_fresh_build(tmp_path, family, changes):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", DOCUMENTS)
    source = build_toy(tmp_path, corpus, family, **LAYOUT)
    fresh = build_toy(tmp_path, corpus, family, **LAYOUT | changes)
    (tmp_path / f"{family}.json").unlink()
    assert remask(source, tmp_path / "remasked", **changes) == 0
    assert any(shard["part"] for shard in manifest_of(fresh)["shards"])
    assert shard_bytes(tmp_path / "remasked") == shard_bytes(fresh)
    assert manifest_of(tmp_path / "remasked") == manifest_of(fresh)


def test_raising_the_dupe_factor_in_place_keeps_the_earlier_masks(tmp_path):
    dataset = build_toy(tmp_path, DOCUMENTS, **LAYOUT)
    before, files = list(rows_of(dataset)), len(files_in(dataset))
    assert remask(dataset, dataset, dupe_factor=5) == 2
    assert remask(dataset, dataset, "--overwrite", "--workers=2", dupe_factor=5) == 0
    for old, new in zip(before, rows_of(dataset), strict=True):
        assert len(new["masked_lm_positions"]) == 5
        assert old == {name: value[:3] if name.startswith("masked") else value for name, value in new.items()}
    assert len(files_in(dataset)) == files


def test_pairs_are_refused(tmp_path, capsys):
    assert remask(build_toy(tmp_path, DOCUMENTS[:9], objective="nsp"), tmp_path / "out", masking="word") == 2
    assert "use maskmill build" in capsys.readouterr().err


@pytest.mark.parametrize("pattern", ["*.arrow", "*.index", "*/tokenizer.json"])
def test_damage_is_not_carried_into_the_new_dataset(tmp_path, capsys, pattern):
    dataset = build_toy(tmp_path, DOCUMENTS[:50])
    (victim,) = dataset.glob(pattern)
    data = bytearray(victim.read_bytes())
    data[len(data) // 2] ^= 1
    victim.write_bytes(data)
    assert remask(dataset, tmp_path / "out", dupe_factor=2) == 1
    assert victim.name in capsys.readouterr().err
    assert not (tmp_path / "out/manifest.json").exists()
