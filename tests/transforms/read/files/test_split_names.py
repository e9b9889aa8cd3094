import re
import shlex

import pytest

from maskmill.schemas import Config
from maskmill.transforms.read.files.workload import plan_workload
from support.corpora import as_tar, read

CONFIG = Config(tokenizer="unused")
HUB = "data/{}-0000{}-of-00003-a09b74b3ef9c3b56.jsonl"
#: Files for training, for validation, and to leave out.
LAYOUTS = [
    (["train.txt"], ["validation.txt"], ["test.txt"]),
    (["wiki.train.raw", "extra/books.txt"], ["wiki.valid.raw"], ["wiki.test.raw"]),
    ([HUB.format("train", n) for n in range(3)], [HUB.format("validation", 0)], [HUB.format("test", 0)]),
    (["train/00.txt", "train/01.txt"], ["val.txt"], ["test/a/b.txt"]),
    ([f"{n}/Train.txt" for n in "abcdefgh"], [f"{n}/Dev.txt" for n in "abcdefgh"], []),
    (["corpus.txt"], ["test.txt"], []),
    ([f"shard-{n}.jsonl" for n in range(30)], ["valid.jsonl"], ["test/0.jsonl"]),
    (["news.txt"], ["news_dev.txt"], []),
    (["it's/trainset.txt"], ["it's/testset.txt"], []),
]


def doubts_of(inputs, validation=()):
    tally = plan_workload(list(map(str, inputs)), CONFIG, validation=list(map(str, validation))).tally
    return [doubt for doubt, _ in tally.recorded_doubts() if doubt.allow == "test-files"]


@pytest.mark.parametrize(("train", "validation", "test"), LAYOUTS)
def test_the_refusals_command_keeps_the_splits_apart(save, tmp_path, train, validation, test):
    paths = {name: str(save(name, '{"text": "a"}')) for name in [*train, *validation, *test]}
    assert len(read(tmp_path).documents) == len(paths)
    (doubt,) = doubts_of([tmp_path])
    assert paths[validation[0]] in doubt.files

    words = re.search(r"maskmill build (.*) with your", doubt.remedy)[1].split(" --validation-input ")
    inputs, held_out = shlex.split(words[0]), shlex.split(" ".join(words[1:]))
    slices = plan_workload(inputs, CONFIG, validation=held_out).slices
    assert {(s.location, s.is_validation) for s in slices} == {
        (paths[n], n in validation) for n in train + validation
    }
    assert doubts_of(inputs, held_out) == []


@pytest.mark.parametrize(
    "names",
    [
        ["train.txt", "latest.txt", "contest/a.txt", "devices.txt", "interval.txt"],
        ["test.txt", "dev.txt"],
        ["Test.txt", *(f"{a}{b}.txt" for a in "ABCDE" for b in "aeiou")],
        ["mill.c", "test_mill.c", "test/wheel.c", "train.c"],
        ["train-fare.txt", "test-match.txt"],
        ["a/train.txt", "b/test.txt"],
    ],
)
def test_other_names_are_no_splits(save, tmp_path, names):
    for name in names:
        save(name, "a")
    assert doubts_of([tmp_path]) == []


def test_a_test_file_is_still_named_once_validation_is_given(save, tmp_path):
    _, validation, test = (save(f"{name}.txt", name) for name in ("train", "dev", "test"))
    (doubt,) = doubts_of([tmp_path], [validation])
    assert doubt.remedy.endswith(f"maskmill build {tmp_path}/train.txt with your other options")
    assert doubt.files == str(test)


def test_splits_in_an_archive_are_named(save):
    path = save("all.tar", as_tar({"data/train.txt": b"a", "data/test.txt": b"b"}))
    assert re.search(r"all.tar/data/test.txt\); .*unpack the archive", read(path).doubts)
