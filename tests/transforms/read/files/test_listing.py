import os
import shutil
import subprocess
import sys

import pytest

from maskmill.schemas import storage
from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError, UsageError
from maskmill.schemas.tally import Tally
from maskmill.transforms.read import find_files, plan_slices, read_slice
from support import ROOT
from support.corpora import DOCUMENTS, WRITERS, as_arrow, read
from support.google_cloud import BUCKET, google_cloud

TREE = ["a.txt", "a[1].txt", "a1.txt", "b.jsonl", "sub/c.txt", "sub/deep/d.txt", "x[2]/e.txt"]
PATTERNS = {
    "": TREE,
    "*.txt": ["a.txt", "a1.txt", "a[1].txt"],
    "a[1].txt": ["a[1].txt"],
    "a[0-9].txt": ["a1.txt"],
    "**/*.txt": [name for name in TREE if name != "b.jsonl"],
    "sub/**": ["sub/c.txt", "sub/deep/d.txt"],
    "s*": ["sub/c.txt", "sub/deep/d.txt"],
    "*/c.???": ["sub/c.txt"],
    "x[2]/*.txt": ["x[2]/e.txt"],
}


def names(root, *inputs, **options):
    files, _ = find_files([f"{root}/{name}" for name in inputs], **options)
    return [file.location.removeprefix(f"{root}/") for file in files]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_paths_folders_and_patterns_give_sorted_files(save, tmp_path, pattern):
    for name in TREE:
        save(name, "text")
    assert names(tmp_path, pattern) == sorted(PATTERNS[pattern])


def test_a_file_comes_once_however_it_is_reached(save, tmp_path, monkeypatch):
    (tmp_path / "link.txt").symlink_to(save("a.txt", "text"))
    (tmp_path / "loop").symlink_to(tmp_path)
    monkeypatch.chdir(tmp_path)
    files, tally = find_files([".", "a.txt", "./*.txt", f"file://{tmp_path}/a.txt"])
    assert [file.location for file in files] == [str(tmp_path / "a.txt")]
    assert tally.counts["in.files"] == 1


def test_links_into_a_hidden_store_are_followed(save, tmp_path):
    (tmp_path / "data.txt").symlink_to(save(".blobs/123", "text"))
    assert names(tmp_path, "") == ["data.txt"]


def test_hidden_files_and_side_files_are_skipped_and_listed(save, tmp_path):
    others = [
        ".DS_Store",
        ".git/config",
        "_SUCCESS",
        "README.md",
        "LICENSE",
        "part-0.crc",
        "dataset_dict.json",
    ]
    kept = ["_data.txt", "license_texts.jsonl", "readme_corpus.txt", "state.json"]
    for name in others + kept:
        save(name, "text")
    assert names(tmp_path, "") == names(tmp_path, "*") == kept
    _, tally = find_files([str(tmp_path)])
    assert tally.counts["in.files_passed_over"] == len(others)
    assert "README.md" in "\n".join(tally.note_lines())


def test_a_side_file_is_read_when_it_is_named(save, tmp_path):
    save("a.txt", "text")
    _, tally = find_files([str(tmp_path), str(save("README.md", "text"))])
    assert (tally.counts, tally.notes) == ({"in.files": 2}, {})


def test_scripts_logs_and_checksums_beside_a_corpus_are_skipped(save, tmp_path):
    others = [
        "get.sh",
        "sub/clean.py",
        "wget-log.1",
        "run.log",
        "metadata.json",
        "md5sum.txt",
        "data_checksums.txt",
    ]
    for name in [*others, "train.pl", "scripts/film.txt"]:
        save(name, "text")
    assert names(tmp_path, "") == ["scripts/film.txt", "train.pl"]
    (tmp_path / "train.pl").unlink()
    result = read(tmp_path)
    assert (result.tally.counts["in.files_passed_over"], result.doubts) == (len(others), "")
    assert read(tmp_path / "get.sh", tmp_path / "scripts").doubts == ""
    assert "get.sh" in read(tmp_path / "get.sh", save("a.txt", "text")).doubts
    save("run.log", "line\n" * 300_000)
    assert "large scripts or logs are skipped" in read(tmp_path).doubts
    assert read(tmp_path, tmp_path / "*.log").doubts == ""


def test_a_corpus_of_scripts_is_read(save, tmp_path):
    save("a.py", "#!/usr/bin/env python")
    assert "only scripts" in read(tmp_path).notes
    save("b.txt", "text")
    result = read(tmp_path / "*.py")
    assert (result.documents, result.doubts) == (["#!/usr/bin/env python"], "")


@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Delta", "_delta_log/0.checkpoint.parquet"),
        ("Hudi", ".hoodie/1.commit"),
        ("Iceberg", "metadata/v1.metadata.json"),
    ],
)
def test_a_table_with_a_transaction_log_is_refused_unless_its_files_are_named(save, tmp_path, kind, log):
    save(f"table/{log}", "{}")
    save("table/day=1/part-0.parquet", WRITERS["parquet"](DOCUMENTS))
    with pytest.raises(DataError, match=f"table: is a table in the {kind} format"):
        read(tmp_path)
    result = read(tmp_path / "table/**/*.parquet")
    assert result.documents == DOCUMENTS
    assert "deleted and outdated rows" in result.doubts


def test_a_datasets_folder_gives_its_rows_once(save, tmp_path):
    for name in ("dataset_dict.json", "train/dataset_info.json", "train/state.json"):
        save(name, "{}")
    for name in ("data-00000-of-00001.arrow", "cache-1f2e.arrow"):
        save(f"train/{name}", as_arrow(DOCUMENTS))
    assert read(tmp_path).documents == DOCUMENTS


def test_a_folder_that_datasets_saved_is_read(tmp_path):
    datasets = pytest.importorskip("datasets")
    train = datasets.Dataset.from_dict({"text": DOCUMENTS, "label": range(len(DOCUMENTS))})
    datasets.DatasetDict({"train": train}).save_to_disk(tmp_path, num_shards={"train": 2})
    assert read(tmp_path).documents == DOCUMENTS


@pytest.mark.parametrize("output", ["out", "."])
def test_a_dataset_or_an_unfinished_build_within_the_input_is_skipped(save, tmp_path, output):
    save("a.txt", "text")
    dataset = ROOT / "tests/released/format-1/mlm"
    shutil.copytree(dataset, tmp_path / output, dirs_exist_ok=True, ignore=shutil.ignore_patterns("loader*"))
    assert names(tmp_path, "") == ["a.txt"]
    (tmp_path / output / "manifest.json").unlink()
    save(f"{output}/.maskmill-work/job", "")
    assert names(tmp_path, "") == names(tmp_path, "**/*") == ["a.txt"]
    assert "skipped as maskmill's own output" in read(tmp_path).notes


def test_the_output_folder_is_left_out(save, tmp_path):
    for name in ("a.txt", "out/manifest.json", "out2/b.txt"):
        save(name, "text")
    assert names(tmp_path, "", exclude=str(tmp_path / "out")) == ["a.txt", "out2/b.txt"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("nothing.txt", "no such file"),
        ("*.csv", "matches no files"),
        ("sub", "holds no files"),
        ("pipe", "a pipe"),
    ],
)
def test_an_input_that_gives_no_file_is_a_wrong_call(save, tmp_path, name, cause):
    save("a.txt", "text")
    save("sub/.hidden", "text")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UsageError, match=cause):
        names(tmp_path, "a.txt", name)


def test_a_broken_link_in_a_folder_is_an_error(save, tmp_path):
    save("a.txt", "text")
    (tmp_path / "b.txt").symlink_to("gone")
    with pytest.raises(DataError, match=r"b\.txt: is a broken link"):
        names(tmp_path, "")


def test_a_name_that_is_not_utf8_is_read(save, tmp_path):
    save(os.fsdecode(b"caf\xe9.parquet"), WRITERS["parquet"](DOCUMENTS))
    assert read(tmp_path).documents == DOCUMENTS


def test_patterns_work_on_s3_as_they_do_locally(s3_bucket):
    for name in [*TREE, "_SUCCESS"]:
        storage.write_bytes(f"{s3_bucket}/in/{name}", b"text")
    for pattern, expected in PATTERNS.items():
        assert names(f"{s3_bucket}/in", pattern) == sorted(expected)
    assert len(names(s3_bucket, "", exclude=f"{s3_bucket}/in/sub")) == len(TREE) - 2


def test_folders_on_gcs_are_found_without_marker_objects():
    script = (
        "import sys; from support.corpora import read; "
        "print([len(read(path, slice_bytes=300).documents) for path in sys.argv[1:]])"
    )
    with google_cloud() as cloud:
        for name in ("a.txt", "sub/b.jsonl", "sub/deep/c.parquet"):
            cloud.objects[f"in/{name}"] = WRITERS[name.partition(".")[2]](DOCUMENTS)
        command = [sys.executable, "-c", script, f"gs://{BUCKET}/in", f"gs://{BUCKET}/*/**/*.parquet"]
        environment = {**os.environ, **cloud.environment()}
        printed = subprocess.check_output(
            command, cwd=ROOT / "tests", env=environment, text=True, timeout=120
        )
    assert printed.strip() == "[12, 4]"


def test_files_on_s3_are_read_in_slices(s3_bucket):
    for suffix in ("txt", "jsonl", "csv", "parquet", "arrow"):
        location = f"{s3_bucket}/data.{suffix}"
        storage.write_bytes(location, WRITERS[suffix](DOCUMENTS * 3))
        assert read(location, slice_bytes=300).documents == DOCUMENTS * 3


def test_a_large_file_on_s3_is_read_whole_and_a_change_is_noticed(s3_bucket):
    location, config = f"{s3_bucket}/large.jsonl", Config(tokenizer="unused")
    documents = [f"{number} {'word ' * 2000}end" for number in range(1100)]
    storage.write_bytes(location, WRITERS["jsonl"](documents))
    assert read(location).documents == read(location, slice_bytes=4 << 20).documents == documents
    (file_slice,) = plan_slices(find_files([location])[0], config, slice_bytes=1 << 30)
    storage.write_bytes(location, b"other")
    with pytest.raises(DataError, match="changed while the build ran"):
        list(read_slice(file_slice, config, Tally()))
