import functools
import json
import shutil
from typing import NamedTuple

import pytest

from maskmill.pipeline import build
from maskmill.pipeline.cli import main
from maskmill.schemas import Config
from support.tampering import edited_manifest
from support.toy import toy_documents, write_jsonl, write_tokenizer

KINDS = {
    "mlm": {"max_seq_length": 128, "validation_fraction": 0.1, "shard_tokens": 40_000, "dedup": True},
    "words": {"family": "bpe", "max_seq_length": 128, "masking": "word", "packing": "none"},
    "spans": {"family": "unigram", "max_seq_length": 256, "masking": "span", "max_predictions_per_seq": 30},
    "bernoulli": {"max_seq_length": 24, "masking": "bernoulli", "dupe_factor": 2},
    "weights": {"max_seq_length": 64, "mask_weights": {".": 0, "ba": 4, "##lo": 4, "mi": 0.5, "中": 1}},
    "nsp": {"objective": "nsp", "max_seq_length": 128, "dupe_factor": 3, "validation_fraction": 0.1},
    "sop": {
        "family": "bpe",
        "objective": "sop",
        "max_seq_length": 96,
        "dupe_factor": 2,
        "packing": "best-fit",
    },
}


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def run(capsys):
    def run(*arguments):
        capsys.readouterr()
        return Result(main([str(argument) for argument in arguments]), *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def make(tmp_path_factory):
    def make(documents, *, family="wordpiece", name="corpus.jsonl", **options):
        folder = tmp_path_factory.mktemp("dataset")
        config = Config(tokenizer=write_tokenizer(folder, family), **options)
        build(write_jsonl(folder / name, documents), folder / "out", config, workers=1)
        return folder / "out"

    return make


@pytest.fixture(scope="session")
def built(make):
    """A dataset of one of the KINDS, shared by all tests: leave it unchanged."""
    documents = toy_documents(600)
    return functools.cache(lambda kind: make([*documents, *documents[:5], "", "中文 ☃ กขค"], **KINDS[kind]))


@pytest.fixture(params=KINDS)
def any_dataset(request, built):
    return built(request.param)


@pytest.fixture
def copy_of(built, tmp_path):
    return lambda kind: shutil.copytree(built(kind), tmp_path / kind)


@pytest.fixture(scope="session")
def hostile(make):
    """Byte-level tokens keep every character of the text, and a skipped field puts the file's name in a note."""
    text = "ba \x1b[2J\x1b]0;title\x07 \x9b31m \u202eba\x08\x7f <script>alert(1)</script> &amp; \"'><img src=x> 中"
    folder = make([text], family="bpe", max_seq_length=128, masked_lm_prob=0.3, random_token_prob=0.2)
    with edited_manifest(folder) as manifest:
        manifest["notes"] = ["read as cp1252: <b>\x1b[31m\udcff.txt"]
        manifest["warnings"] = ["a warning about <i>\x07"]
        manifest["config"]["tokenizer"] = "<u>\x1b[5m.json"
    return folder.rename(folder.with_name("<em>\x1b[1m"))
