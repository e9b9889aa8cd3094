import json
import pickle
import random
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maskmill.schemas import DataError
from support.corpora import as_tar, read, refusal
from support.mds import as_shard, merge_indexes, write_mds

TEXT = {"text": "str"}
TEXTS = [f"Mill number {number}" for number in range(10)]
RECORDS = [{"text": text} for text in TEXTS]


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r")), st.integers(-9, 9)
        ),
        min_size=1,
    ),
    st.integers(1, 5),
    st.sampled_from([None, "zstd", "gz", "br", "snappy"]),
    st.sampled_from(["int", "int8", "float32", "str_int", "str_decimal", "json"]),
)
def test_any_samples_are_read_back(samples, shard_samples, compression, encoding):
    records = [{"text": text, "n": n, "z": text} for text, n in samples]
    with tempfile.TemporaryDirectory() as folder:
        columns = TEXT | {"n": encoding, "z": "json"}
        write_mds(
            folder,
            columns,
            records,
            shard_samples=shard_samples,
            compression=compression,
            hashes=["sha1", "xxh64"],
        )
        assert read(folder, where="n >= 0").documents == [
            t.strip() for t, n in samples if n >= 0 and t.strip()
        ]


def test_each_sample_of_a_tree_comes_once(tmp_path):
    write_mds(tmp_path / "a", TEXT, RECORDS[:6], shard_samples=4, compression="zstd", keep_raw=True)
    write_mds(tmp_path / "b", TEXT, RECORDS[6:])
    (tmp_path / "c").mkdir()
    (tmp_path / "c/index.json").write_text('{"shards": [], "version": 2}')
    assert read(tmp_path).documents == TEXTS
    merge_indexes(tmp_path)
    for inputs in (["."], ["index.json"], [".", "a", "b/shard.00000.mds"], ["*/*.mds*"]):
        result = read(*(tmp_path / name for name in inputs))
        assert (result.documents, result.doubts) == (TEXTS, ""), inputs
    assert read(tmp_path, format="mds").documents == TEXTS


def test_a_remote_folder_an_archive_and_a_lone_shard_are_read(tmp_path, save, bucket):
    assert (
        read(write_mds(f"{bucket}/a", TEXT, RECORDS, shard_samples=3, compression="zstd")).documents == TEXTS
    )
    data = as_shard(TEXT, RECORDS)[0]
    assert (
        read(save("a.tar", as_tar({"a.mds": data}))).documents
        == read(save("a", data), format="mds").documents
        == TEXTS
    )


@pytest.mark.parametrize("count", [0x0178, 0x8B1F])
def test_a_count_that_looks_like_a_magic_number_is_a_count(tmp_path, count):
    assert len(read(write_mds(tmp_path, TEXT, [{"text": "a"}] * count)).documents) == count


def test_fields_are_chosen_as_in_other_formats(tmp_path):
    columns = {"body": "str", "meta": "json", "score": "float32", "image": "png"}
    records = [
        {"body": t, "meta": {"n": n, "title": "T"}, "score": n / 10, "image": b"x"}
        for n, t in enumerate(TEXTS)
    ]
    write_mds(tmp_path, columns, records)
    assert "choose one of 'body', 'meta.title' with --text-field (body: 'Mill number 0'" in refusal(tmp_path)
    assert read(tmp_path, text_field="meta.title,body", where=["score >= 0.7", "meta.n < 8"]).documents == [
        f"T\n\n{TEXTS[7]}"
    ]


def test_a_pickle_is_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    write_mds(tmp_path, TEXT | {"more": "pkl"}, [{"text": "a", "more": pickle.dumps(Trap())}])
    assert read(tmp_path).documents == ["a"]
    assert "never loaded" in refusal(tmp_path, text_field="more")
    assert "never loaded" in refusal(tmp_path, where="more == 1")
    assert not (tmp_path / "sprung").exists()


def test_an_ordinary_index_json_is_still_json(save):
    assert read(save("a/index.json", '[{"text": "shards"}]').parent).documents == ["shards"]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda shard: shard.update(samples=9), "it has 5 samples, but its index says 9"),
        (lambda shard: shard.update(column_names=["body"]), "other columns than its index"),
        (lambda shard: shard["raw_data"].update(bytes=7), "index.json says 7"),
        (lambda shard: shard["raw_data"].update(hashes={"sha1": "0"}), "checksum in its index"),
        (lambda shard: shard["raw_data"].update(basename="gone.mds"), "gone.mds: is missing"),
        (lambda shard: shard["raw_data"].update(basename="../shard.00000.mds"), "outside its folder"),
        (lambda shard: shard.pop("samples"), "not a valid MDS index"),
    ],
)
def test_a_shard_that_disagrees_with_its_index_is_an_error(tmp_path, change, complaint):
    index = json.loads((write_mds(tmp_path, TEXT, RECORDS, shard_samples=5) / "index.json").read_text())
    change(index["shards"][1])
    (tmp_path / "index.json").write_text(json.dumps(index))
    assert complaint in refusal(tmp_path, on_bad_record="skip")


def test_a_shard_that_an_earlier_write_left_is_refused_unless_it_is_named(tmp_path):
    write_mds(tmp_path, TEXT, RECORDS, shard_samples=5)
    result = read(write_mds(tmp_path, TEXT, RECORDS[:2]))
    assert (result.documents, "no index.json lists them" in result.doubts) == (TEXTS[:2], True)
    assert read(tmp_path, tmp_path / "*.mds").doubts == ""


def test_a_hash_of_no_fixed_length_is_passed_over(tmp_path):
    index = json.loads((write_mds(tmp_path, TEXT, RECORDS) / "index.json").read_text())
    index["shards"][0]["raw_data"]["hashes"] = {"shake_128": "00"}
    (tmp_path / "index.json").write_text(json.dumps(index))
    assert read(tmp_path).documents == TEXTS


def test_damage_anywhere_is_a_clear_refusal_or_leaves_every_sample(save):
    columns = TEXT | {"n": "int", "ids": "ndarray", "meta": "json"}
    data = as_shard(columns, [{"text": text, "n": 1, "ids": [1, 2], "meta": {"a": 1}} for text in TEXTS])[0]
    draw, refused = random.Random(0), 0
    for _ in range(600):
        at = draw.randrange(len(data))
        junk = draw.choice([b"\xff" * 4, b"\xff\xff\xff\x7f", b"\0\0\0\1", bytes(4), draw.randbytes(1), None])
        path = save("a.mds", data[:at] if junk is None else data[:at] + junk + data[at + len(junk) :])
        try:
            result = read(path, where=["n != null", "ids != null", "meta.a != null"])
        except DataError as error:
            refused += str(path) in str(error)
        else:
            assert len(result.documents) == len(TEXTS)
    assert refused > 300
