"""--validation-by, --validation-where, and the fields @file and @folder."""

import pytest

from maskmill.pipeline import build, build_sources
from maskmill.schemas import Config, DataError, UsageError
from support.corpora import as_zip
from support.decoded import document_id, sequences_of
from support.records import FLAT
from support.toy import toy_documents, write_tokenizer

TEXTS = [text.replace("\n", " ") for text in toy_documents(120, sentences=(3, 5))]
RECORDS = [{"text": text, "customer": f"c{n % 30}", "year": 2020 + n % 4} for n, text in enumerate(TEXTS)]


@pytest.fixture
def held_out(tmp_path):
    """Builds, and gives the numbers of the texts in validation."""

    def held_out(inputs, **options):
        config = Config(tokenizer=write_tokenizer(tmp_path), dupe_factor=1, **options)
        build(inputs, tmp_path / "out", config, workers=1, overwrite=True)
        ids = {sequence.document for sequence in sequences_of(tmp_path / "out", "validation")}
        return {number for number, text in enumerate(TEXTS) if document_id(text) in ids}

    return held_out


@pytest.fixture
def folder(tmp_path):
    """in/2020/0.txt to in/2023/11.txt, with ten texts in each."""
    for number in range(12):
        (path := tmp_path / f"in/{2020 + number % 4}/{number}.txt").parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(TEXTS[number::12]))
    return tmp_path / "in"


@pytest.mark.parametrize("suffix", FLAT)
def test_a_field_decides_the_split_in_every_format(held_out, tmp_path, suffix):
    content = FLAT[suffix](RECORDS)
    (path := tmp_path / f"a.{suffix}").write_bytes(content.encode() if isinstance(content, str) else content)
    by_customer = {"validation_by": "customer", "validation_fraction": 0.3}
    numbers = held_out(path, **by_customer)
    assert len(numbers) == 4 * len({number % 30 for number in numbers}) > 0
    assert numbers == held_out(iter(RECORDS), **by_customer)
    assert held_out(path, validation_where="year >= 2023") == set(range(3, 120, 4))


def test_records_without_a_value_are_no_group(held_out):
    records = [record | {"customer": ""} for record in RECORDS]
    by_text = held_out(iter(records), validation_fraction=0.3)
    assert held_out(iter(records), validation_by="customer", validation_fraction=0.3) == by_text


def test_files_and_folders_are_fields_of_plain_text(held_out, folder, tmp_path):
    numbers = held_out(folder, validation_by="@file", validation_fraction=0.3)
    assert len(numbers) == 10 * len({number % 12 for number in numbers}) > 0
    assert held_out(folder, validation_where="@folder > 2022") == set(range(3, 120, 4))
    assert held_out(folder, validation_where="@folder > 2022", where="@file != 3") == {
        number for number in range(3, 120, 4) if number % 12 != 3
    }
    members = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.txt")}
    (tmp_path / "a.zip").write_bytes(as_zip(members))
    assert held_out(tmp_path / "a.zip", validation_by="@file", validation_fraction=0.3) == numbers


def test_conditions_on_the_file_and_on_the_record_must_both_hold(held_out, tmp_path):
    for name, own in (("old", RECORDS[:60]), ("new", RECORDS[60:])):
        (tmp_path / f"{name}.jsonl").write_text(FLAT["jsonl"](own))
    assert held_out(tmp_path / "*.jsonl", validation_where=["@file == new", "year == 2020"]) == set(
        range(60, 120, 4)
    )


def test_each_folder_can_be_a_source(folder, tmp_path):
    config = Config(tokenizer=write_tokenizer(tmp_path), dupe_factor=1)
    manifests = build_sources(folder, tmp_path / "out", config, by="@folder", workers=1)
    assert {name: m.counts["in"]["documents"] for name, m in manifests.items()} == {
        str(y): 30 for y in range(2020, 2024)
    }


def test_what_cannot_make_a_split_is_refused(held_out, folder):
    with pytest.raises(UsageError, match="give that too"):
        held_out(folder, validation_by="@file")
    with pytest.raises(UsageError, match="both make the validation split"):
        held_out(folder, validation_where="a == b", validation_fraction=0.1)
    with pytest.raises(DataError, match="no fields for validation_by= but @file and @folder"):
        held_out(folder, validation_by="customer", validation_fraction=0.1)
    with pytest.raises(DataError, match="no document meets validation_where="):
        held_out(iter(RECORDS), validation_where="year > 3000")
