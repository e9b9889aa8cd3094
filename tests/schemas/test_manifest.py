import dataclasses
import json

import pytest

from maskmill.schemas import Config, DataError, UsageError, read_manifest
from maskmill.schemas.manifest import decode_manifest, encode_manifest, own_checksum
from support import ROOT
from support.building import build_toy
from support.tampering import edited_manifest
from support.toy import toy_documents


@pytest.fixture
def edit(tmp_path):
    """Reads a manifest after a change to its JSON."""
    dataset = build_toy(tmp_path, toy_documents(5))
    text = (dataset / "manifest.json").read_text()

    def read_edited(change):
        (dataset / "manifest.json").write_text(text)
        with edited_manifest(dataset) as stored:
            change(stored)
        return read_manifest(dataset)

    return read_edited


def test_unknown_keys_are_ignored(edit):
    def add_keys(stored):
        for record in (stored, stored["config"], stored["shards"][0], stored["special_ids"]):
            record["later"] = [1]

    assert edit(add_keys) == edit(lambda stored: None)


def test_every_flipped_bit_is_found(tmp_path):
    data = (build_toy(tmp_path, toy_documents(5)) / "manifest.json").read_bytes()
    whole, refused = decode_manifest(data, "m"), 0
    for at in range(len(data)):
        for bit in (at % 8, (at + 3) % 8):
            try:
                assert (
                    decode_manifest(data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :], "m") == whole
                )
            except DataError:
                refused += 1
    assert refused > 0.999 * 2 * len(data)


def test_a_newer_format_is_refused(edit):
    with pytest.raises(DataError, match="upgrade maskmill"):
        edit(lambda stored: stored.update(format_version=4, shards="changed"))


@pytest.mark.parametrize("path", ["../other.arrow", "/other.arrow"])
def test_a_path_outside_the_folder_is_refused(edit, path):
    with pytest.raises(DataError, match="leaves the folder"):
        edit(lambda stored: stored["shards"][0].update(path=path))


def test_a_missing_key_is_named(edit):
    with pytest.raises(DataError, match=r"damaged.*shards"):
        edit(lambda stored: stored.pop("shards"))


@pytest.mark.parametrize(
    "options",
    [
        {"seed": -1},
        {"dupe_factor": True},
        {"dupe_factor": 1.5},
        {"masked_lm_prob": 0},
        {"encoding": "base64"},
        {"dedup": "no"},
    ],
)
def test_an_impossible_value_names_its_option(options):
    with pytest.raises(UsageError, match=next(iter(options)) + "="):
        Config(tokenizer="any", **options)


def test_weights_are_stored_as_plain_json_and_decoded_once_for_all_sources():
    stored = read_manifest(ROOT / "tests/released/format-3/mlm")
    weights = {'a "\n  }': 2.0, "mask_weights": 0.5, "é": 0.0}
    manifest = dataclasses.replace(stored, config=dataclasses.replace(stored.config, mask_weights=weights))
    data, plain = encode_manifest(manifest), dataclasses.asdict(manifest)
    assert data.decode() == json.dumps(plain | {"checksum": own_checksum(plain)}, indent=1) + "\n"
    first, second = (decode_manifest(data, "m") for _ in range(2))
    assert first == manifest == decode_manifest(json.dumps(json.loads(data)).encode(), "m")
    assert first.config.mask_weights is second.config.mask_weights
    with pytest.raises(DataError, match="own checksum"):
        decode_manifest(data.replace(b'"mask_weights": 0.5', b'"mask_weights": 0.6'), "m")
