import random

import pytest

from maskmill.pipeline.verify import random_bs
from support.tampering import edited_rows
from support.toy import toy_documents

PAIRS = {"objective": "nsp", "max_seq_length": 64, "sentences": "lines"}
LONG = {"sentences": (300, 300)}


def spread_faults(run, folder, *options):
    faults = run("verify", folder, "--json", *options).json["faults"]
    return [fault["problem"] for fault in faults if "random Bs" in fault["problem"]]


def take_bs_from_a_few_passages(folder, share):
    rng = random.Random(0)
    with edited_rows(folder) as rows:
        passages = [[token for token in row["input_ids"] if token > 4] * 64 for row in rows[:32]]
        for row in rows:
            if row["next_sentence_labels"] == [1] and rng.random() < share:
                ids, (a_end,), start = row["input_ids"], row["first_lengths"], rng.randrange(40)
                ids[a_end:-1] = rng.choice(passages)[start : start + len(ids) - a_end - 1]


@pytest.mark.parametrize(
    "documents", [toy_documents(1000), toy_documents(12, **LONG)], ids=["many short", "few long"]
)
def test_bs_from_a_few_passages_fail(run, make, documents, monkeypatch):
    folder = make(documents, dupe_factor=3, **PAIRS)
    assert run("verify", folder).status == 0
    take_bs_from_a_few_passages(folder, 0.7)
    (problem,) = spread_faults(run, folder)
    assert "are not spread over the corpus" in problem
    monkeypatch.setattr(random_bs, "MAX_PAIRS", 5000)
    monkeypatch.setattr(random_bs, "MAX_DOCUMENTS", 700)
    assert len(spread_faults(run, folder)) == 1


SHORT, TEMPLATE = toy_documents(5, seed=1, sentences=(1, 2)), toy_documents(1, seed=2, sentences=(4, 4))[0]


@pytest.mark.parametrize(
    ("documents", "options"),
    [
        (toy_documents(5), {"dupe_factor": 300}),
        (toy_documents(1, **LONG) + SHORT[:1], {"dupe_factor": 10}),
        (toy_documents(5, **LONG) + SHORT, {"dupe_factor": 5}),
        (toy_documents(300) + [TEMPLATE] * 5000, {"dupe_factor": 2, "num_shards": 4}),
        (toy_documents(10, **LONG) + [f"{TEMPLATE} {n}" for n in range(200)], {"dupe_factor": 3}),
        ([text.replace("\n", " ") for text in toy_documents(10, **LONG)], {"dupe_factor": 300}),
        (toy_documents(300), {"dupe_factor": 10, "objective": "sop", "family": "bpe", "packing": "best-fit"}),
        (
            toy_documents(1500, sentences=(1, 2)) + [f"{n}\n" + f"{TEMPLATE}\n" * 200 for n in range(30)],
            {"dupe_factor": 1, "num_shards": 12},
        ),
    ],
    ids=[
        "high dupe factor",
        "two documents",
        "skewed",
        "copies",
        "near-copies",
        "one line each",
        "sop",
        "long and repetitive",
    ],
)
def test_bs_that_the_recipe_itself_repeats_pass(run, make, documents, options):
    assert (
        run(
            "verify", make(documents, allow=["truncation", "skewed-labels"], **PAIRS | options), "--json"
        ).json["faults"]
        == []
    )
