"""`verify` on what a faulty builder could write: wrong rows and masks under checksums that fit."""

import pytest

from support.decoded import manifest_of, rows_of
from support.tampering import edited_rows

PAD, CLS, SEP, MASK, WORD = 0, 2, 3, 4, 20  # in the toy WordPiece vocabulary
POSITIONS, REPLACEMENTS = "masked_lm_positions", "masked_lm_replacements"


def put(*path_and_value):
    """Sets row[column][i]... to a value, or to what a function makes of the old one."""
    *parents, key, value = path_and_value

    def change(row):
        for parent in parents:
            row = row[parent]
        row[key] = value(row[key]) if callable(value) else value

    return change


def keep_predictions(mask, chosen):
    def change(row):
        kept = [i for i, at in enumerate(row[POSITIONS][mask]) if chosen(row, i, at)]
        for column in (POSITIONS, REPLACEMENTS):
            row[column][mask] = [row[column][mask][i] for i in kept]

    return change


def repeat_first_mask(row):
    for column in (POSITIONS, REPLACEMENTS):
        row[column] = [row[column][0]] * len(row[column])


def lose_separator(row):
    row["input_ids"][row["first_lengths"][0] - 1] = WORD


def problems(run, folder):
    result = run("verify", folder, "--json")
    assert result.status == 1
    return "\n".join(fault["problem"] for fault in result.json["faults"])


@pytest.mark.parametrize(
    ("kind", "change", "expected"),
    [
        ("mlm", put("input_ids", 0, WORD), "position 0: must be the special id 2"),
        ("mlm", put("input_ids", -1, PAD), "must be the special id 3, not 0"),
        ("mlm", put("input_ids", 2, MASK), "position 2: has the special or unused id 4 in text"),
        ("mlm", put("input_ids", 2, SEP), "position 2: has the special or unused id 3 in text"),
        ("mlm", put("input_ids", 2, 60_000), "position 2: the id 60000 is outside the vocabulary"),
        ("mlm", put("input_ids", lambda ids: ids[:-1]), "sequence_lengths sum to"),
        (
            "mlm",
            put("sequence_lengths", lambda old: [old[0] + 1, old[1] - 1, *old[2:]]),
            "must be the special id",
        ),
        ("mlm", put("document_ids", lambda old: old[1:]), "document_ids doesn't have one value for each"),
        ("mlm", put("document_ids", 1, -5), "sequence 1: its document id is negative"),
        ("mlm", put(POSITIONS, lambda masks: masks[1:]), "has 9 masks, not 10"),
        ("mlm", put(REPLACEMENTS, 3, lambda old: old[1:]), "mask 3: masked_lm_replacements doesn't have"),
        ("mlm", put(POSITIONS, 3, lambda old: [old[1], *old[1:]]), "not in ascending order"),
        ("mlm", put(POSITIONS, 3, -1, 500), "mask 3: the position 500 lies past the row's end"),
        ("mlm", put(POSITIONS, 3, 0, 0), "mask 3, position 0: predicts a special token"),
        ("mlm", put(REPLACEMENTS, 3, 0, CLS), "the replacement 2 is a special or unused id"),
        ("mlm", put(REPLACEMENTS, 3, 0, 60_000), "the replacement 60000 is outside the vocabulary"),
        ("mlm", keep_predictions(3, lambda row, i, at: False), "mask 3: has nothing to predict"),
        (
            "mlm",
            keep_predictions(3, lambda row, i, at: at >= row["sequence_lengths"][0]),
            "mask 3, sequence 0: has nothing to predict",
        ),
        ("mlm", keep_predictions(3, lambda row, i, at: i != 5), "predictions, but the budget for"),
        ("mlm", repeat_first_mask, "the masks 0, 1, 2, 3, 4, 5, 6, 7, 8, 9 have the same positions"),
        ("weights", repeat_first_mask, "have the same positions"),
        (
            "weights",
            keep_predictions(3, lambda row, i, at: False),
            "mask 3, sequence 0: has nothing to predict",
        ),
        ("words", repeat_first_mask, "have the same positions"),
        ("spans", repeat_first_mask, "have the same positions"),
        ("nsp", put("dupe", 1), "has dupe 1 among the rows of dupe 0"),
        ("nsp", put("next_sentence_labels", 0, 2), "sequence 0: has the label 2"),
        ("nsp", put("first_lengths", 0, lambda old: old + 1), "must be the special id 3"),
        ("nsp", put("first_lengths", 0, 2), "an A and a B that both have text"),
        ("nsp", lose_separator, "must be the special id 3, not 20"),
        ("sop", put("first_lengths", 0, lambda old: old - 1), "this tokenizer has one token type"),
        (
            "sop",
            put("input_ids", lambda ids: [WORD if t == 2 else t for t in ids[:-1]] + [2]),
            "an A and a B that both have text",
        ),
    ],
)
def test_a_wrong_row_is_named(run, copy_of, kind, change, expected):
    folder = copy_of(kind)
    with edited_rows(folder) as rows:
        sequences = 2 if kind == "mlm" else 1
        fitting = (i for i in range(1, len(rows)) if len(rows[i]["sequence_lengths"]) >= sequences)
        number = max(fitting, key=lambda i: len(rows[i]["input_ids"]))
        change(rows[number])
    result = run("verify", folder)
    (line,) = (line for line in result.out.splitlines() if "FAULT" in line)
    assert result.status == 1
    assert line.split(":")[0].split(", ")[1] == f"row {number}"
    assert manifest_of(folder)["shards"][0]["path"] in line
    assert expected in line


def test_a_null_is_a_fault(run, copy_of):
    folder = copy_of("mlm")
    with edited_rows(folder) as rows:
        rows[3][POSITIONS][2] = None
    assert problems(run, folder) == "masked_lm_positions holds a null"


def test_another_valid_token_shows_in_the_values_hash(run, copy_of):
    folder = copy_of("mlm")
    with edited_rows(folder) as rows:
        rows[3]["input_ids"][1] = WORD if rows[3]["input_ids"][1] != WORD else WORD + 1
    assert "gives values_hash" in problems(run, folder)


def test_rows_that_share_their_masks_fail(run, copy_of):
    folder = copy_of("words")
    with edited_rows(folder) as rows:
        longest = max(rows, key=lambda row: len(row["input_ids"]))
        rows[:6] = [longest] * 6
    assert "has the same positions as row" in problems(run, folder)


def test_short_rows_may_repeat_a_mask_but_not_all_of_them(run, copy_of):
    folder = copy_of("bernoulli")
    with edited_rows(folder) as rows:
        for row in rows:
            repeat_first_mask(row)
    assert "masks repeat the one before" in problems(run, folder)


def test_masks_that_lean_to_the_start_fail(run, copy_of):
    folder = copy_of("nsp")
    with edited_rows(folder) as rows:
        for row in rows:
            (positions,), ids = row[POSITIONS], row["input_ids"]
            free = [at for at in range(1, len(ids) // 2) if ids[at] != SEP and at not in positions]
            row[POSITIONS] = [sorted(positions[: len(positions) - len(free[:2])] + free[:2])]
    assert "lie in the first half of their sequence" in problems(run, folder)


def test_random_tokens_from_a_part_of_the_vocabulary_fail(run, copy_of):
    folder = copy_of("nsp")
    with edited_rows(folder) as rows:
        for row in rows:
            pairs = zip(row[POSITIONS][0], row[REPLACEMENTS][0], strict=True)
            row[REPLACEMENTS] = [
                [seen if seen in (MASK, row["input_ids"][at]) else WORD for at, seen in pairs]
            ]
    assert "vocabulary's upper half" in problems(run, folder)


def test_pairs_that_all_follow_fail(run, copy_of):
    folder = copy_of("nsp")
    with edited_rows(folder) as rows:
        for row in rows:
            row["next_sentence_labels"] = [0]
    assert "pairs are labelled 1" in problems(run, folder)


@pytest.mark.parametrize("kind", ["mlm", "nsp"])
def test_a_document_in_both_splits_fails(run, copy_of, kind):
    folder = copy_of(kind)
    held_out = next(rows_of(folder, "validation"))["document_ids"][0]
    with edited_rows(folder) as rows:
        rows[7]["document_ids"][0] = held_out
    result = run("verify", folder)
    assert result.status == 1
    assert f"row 7, sequence 0: the document {held_out} is in the validation split too" in result.out
