import json
import subprocess
import sys

import numpy as np
import pytest

from maskmill.schemas import UsageError, read_manifest
from maskmill.schemas.mask_weights import checked_weights
from maskmill.schemas.masking import SCHEMES, MaskRule
from maskmill.transforms.mask.drawn import MaskDrawer
from support.building import build_toy
from support.decoded import rows_of
from support.toy import toy_documents


class Stored:
    """A dataset's rows as the loader holds them."""

    def __init__(self, dataset):
        manifest = read_manifest(dataset)
        definition = json.loads((dataset / manifest.tokenizer / "tokenizer.json").read_text())
        self.names = np.array(list(definition["model"]["vocab"]))
        self.drawer, self.rule = MaskDrawer([manifest], definition), MaskRule.of(manifest.config)
        self.rows = list(rows_of(dataset))

    def masks(self, numbers, rules, width=64):
        """For each row, its replacements by position. A row's number is its key."""
        rows = [self.rows[number] for number in numbers]
        ids = np.array([row["input_ids"] + [0] * (width - len(row["input_ids"])) for row in rows], np.uint16)
        lengths = [np.array(row["sequence_lengths"], np.uint16) for row in rows]
        counts, keys = np.array(list(map(len, lengths))), np.array(numbers, np.uint64)
        masks = [{} for _ in rows]
        for place, seen in zip(
            *self.drawer.draw(ids, np.concatenate(lengths), counts, keys, rules)[:2], strict=True
        ):
            masks[place // width][place % width] = seen
        return masks


@pytest.fixture(scope="module", params=["mlm", "nsp"])
def stored(request, tmp_path_factory):
    folder, documents = tmp_path_factory.mktemp("drawn"), toy_documents(60, sentences=(1, 4))
    return Stored(
        build_toy(
            folder,
            documents,
            objective=request.param,
            packing="best-fit",
            dupe_factor=1,
            allow=["skewed-labels", "truncation"],
        )
    )


def test_a_rows_mask_depends_on_its_key_and_rule_alone(stored):
    rules = [None, *(stored.rule._replace(masking=name) for name in SCHEMES)] * 4
    together = stored.masks(range(len(rules)), rules)
    assert together == [stored.masks([number], [rule], width=80)[0] for number, rule in enumerate(rules)]
    assert [bool(mask) for mask in together] == [rule is not None for rule in rules]


@pytest.mark.parametrize("masking", SCHEMES)
def test_drawn_masks_follow_the_scheme_the_rate_the_cap_and_the_weights(stored, masking):
    weights = checked_weights({".": 0})
    rule = MaskRule(masking, 0.3, 9, 1, 0, weights)
    for row, mask in zip(
        stored.rows, stored.masks(range(len(stored.rows)), [rule] * len(stored.rows)), strict=True
    ):
        names, start = stored.names[row["input_ids"]], 0
        assert set(mask.values()) == {4}
        assert not {".", "[CLS]", "[SEP]"} & set(names[list(mask)])
        for length in row["sequence_lengths"]:
            count = sum(start <= position < start + length for position in mask)
            most = min(9, sum(name not in (".", "[CLS]", "[SEP]") for name in names[start : start + length]))
            assert (
                count == min(most, round(length * 0.3))
                if masking == "token"
                else min(most, 1) <= count <= most
            )
            start += length
        if SCHEMES[masking].needs_words:
            inside = [
                at
                for at, name in enumerate(names)
                if name.startswith("##") and names[at - 1] not in "[CLS][SEP]"
            ]
            assert all((at in mask) == (at - 1 in mask) for at in inside)


def test_an_unknown_word_or_scheme_is_refused(stored):
    with pytest.raises(UsageError, match="'insulin' is not one token"):
        stored.drawer.prepare(stored.rule._replace(mask_weights=checked_weights({"insulin": 3})))
    with pytest.raises(KeyError, match="phrase"):
        stored.drawer.prepare(stored.rule._replace(masking="phrase"))


def test_drawing_needs_none_of_the_builds_packages():
    program = "import sys, maskmill.transforms.mask.drawn; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert "numba" in modules.split()
    assert not {"apache_beam", "tokenizers", "msgspec"} & set(modules.split())
