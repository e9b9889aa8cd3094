import re
import warnings

import pytest

from maskmill.loader import MixtureDataset
from maskmill.pipeline import build
from maskmill.pipeline.cli import main
from maskmill.schemas import Config, Mixture, Phase, read_manifest
from support.building import build_toy
from support.decoded import rows_of
from support.plain import MixtureLoader
from support.tampering import edited_manifest
from support.toy import toy_documents, write_tokenizer

SMALL, LARGE = toy_documents(600), toy_documents(20_000, sentences=(1, 1))


def leak_warnings(first, second, *phases):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        MixtureLoader(Mixture(sources={"a": first, "b": second}, phases=phases), batch_size=2)
    return [str(warning.message) for warning in caught if "trained on" in str(warning.message)]


def leaked(first, second):
    held_out, trained = (
        {i for row in rows_of(*place) for i in row["document_ids"]}
        for place in [(first, "validation"), (second, "train")]
    )
    return len(held_out & trained)


def count_in(warning):
    return int(re.match(r"(?:about )?([\d,]+) of", warning)[1].replace(",", ""))


@pytest.mark.parametrize("fraction", [0, 0.04])
def test_a_small_corpus_gets_the_exact_count_everywhere(tmp_path, capsys, fraction):
    short = build_toy(tmp_path, SMALL, validation_fraction=0.1, shard_tokens=5000)
    long = build_toy(tmp_path, SMALL, validation_fraction=fraction, max_seq_length=128, seed=1)
    (warning,) = leak_warnings(short, long)
    held_out = read_manifest(short).counts["validation"]["documents"]
    assert warning.startswith(
        f"{leaked(short, long)} of the {held_out} validation documents of 'a' are trained on in 'b'"
    )
    assert "the same --validation-fraction" in warning

    (tmp_path / "recipe.toml").write_text(f'sources = {{a = "{short}", b = "{long}"}}')
    assert main(["mix", str(tmp_path / "recipe.toml")]) == 0
    assert f"warning: {warning}" in capsys.readouterr().out
    with pytest.warns(UserWarning, match=re.escape(warning)):
        MixtureDataset(tmp_path / "recipe.toml")
    assert leak_warnings(short, long, Phase(sources=["a"])) == []


@pytest.mark.parametrize(
    ("ours", "theirs", "step"), [(0.003, 0, 1), (0.2, 0.1, 1), (0.2, 0.02, 2), (0.3, 0, 4)]
)
def test_a_large_corpus_gets_an_estimate(tmp_path, ours, theirs, step):
    first = build_toy(tmp_path, LARGE, validation_fraction=ours, dupe_factor=0, shard_tokens=20_000)
    second = build_toy(tmp_path, LARGE[::step], validation_fraction=theirs, dupe_factor=0)
    (warning,) = leak_warnings(first, second)
    assert count_in(warning) == pytest.approx(leaked(first, second), rel=0.15)


def test_a_validation_input_is_found_in_another_source(tmp_path):
    config = Config(tokenizer=write_tokenizer(tmp_path), dupe_factor=0)
    build(iter(SMALL), tmp_path / "a", config, validation=iter(LARGE[:4000]), workers=1)
    (warning,) = leak_warnings(tmp_path / "a", build_toy(tmp_path, LARGE, dupe_factor=0))
    assert count_in(warning) == pytest.approx(4000, rel=0.15)


def test_the_same_fraction_or_other_text_is_no_leak(tmp_path):
    first = build_toy(tmp_path, LARGE, validation_fraction=0.1, dupe_factor=0)
    assert (
        leak_warnings(first, build_toy(tmp_path, LARGE, validation_fraction=0.1, seed=1, dupe_factor=0)) == []
    )
    assert leak_warnings(first, build_toy(tmp_path, toy_documents(50, seed=1))) == []


def test_datasets_without_hashes_are_compared_by_their_first_documents(tmp_path):
    short, long = (build_toy(tmp_path, SMALL, validation_fraction=fraction) for fraction in (0.1, 0))
    for folder in (short, long):
        with edited_manifest(folder) as manifest:
            del manifest["document_sample"]
    (warning,) = leak_warnings(short, long)
    assert count_in(warning) == leaked(short, long)
