import tracemalloc

import pyarrow as pa
import pytest

from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError, UsageError
from maskmill.transforms.read.records.memory import is_in_memory, write_as_arrow
from support.corpora import DOCUMENTS, as_jsonl, read

TABLE = pa.table({"n": range(4), "text": DOCUMENTS})
ODD_TEXTS = ["a\ud83d b", None, float("nan"), " ", "c\r\nd"]


@pytest.fixture
def written(tmp_path):
    def written(inputs, **options):
        assert is_in_memory(inputs)
        return write_as_arrow(inputs, Config(tokenizer="unused", **options), str(tmp_path / "arrow"))

    return written


@pytest.fixture
def documents(written):
    return lambda inputs, **options: read(*written(inputs, **options), **options).documents


def test_paths_are_not_in_memory(tmp_path):
    assert [is_in_memory(x) for x in ("a.txt", tmp_path, ["a.txt"], ("a.txt",), {"a.txt"})] == [False] * 5


def test_an_iterator_of_paths_still_means_paths(save, tmp_path, documents):
    path = save("corpus/a.jsonl", as_jsonl(DOCUMENTS))
    for paths in (path.parent.glob("*"), iter([str(path)]), iter([f"{tmp_path}/corpus/*.jsonl"])):
        assert documents(paths) == DOCUMENTS


def test_arrow_data_and_iterators_give_their_texts(documents):
    views = pa.table({"text": pa.array(DOCUMENTS, pa.string_view())})
    for inputs in (TABLE, TABLE.to_batches()[0], TABLE.to_reader(1), TABLE["text"], views):
        assert documents(inputs) == DOCUMENTS
    assert documents(iter(DOCUMENTS)) == documents(iter(TABLE.to_pylist())) == DOCUMENTS
    assert documents(TABLE, where="n >= 2") == DOCUMENTS[2:]


def test_missing_texts_and_lone_surrogates_are_handled_as_in_a_file(save, written):
    texts = ["word"] * 9000 + ODD_TEXTS
    from_memory, from_file = (
        read(*written(iter(texts))),
        read(save("a.jsonl", as_jsonl(texts, ensure_ascii=True))),
    )
    del from_memory.tally.counts["in.files"], from_file.tally.counts["in.files"]
    assert (from_memory.documents, from_memory.tally.counts) == (from_file.documents, from_file.tally.counts)
    assert from_memory.documents[-2:] == ["a\ufffd b", "c\nd"]


def test_unusable_input_is_refused(documents):
    with pytest.raises(DataError, match="used up"):
        documents(iter([]))
    with pytest.raises(DataError, match="'text' mixes types"):
        documents(iter(["a", 1]))
    with pytest.raises(UsageError, match="plain strings"):
        documents(iter(["a"]), where="n > 1")
    with pytest.raises(DataError, match="choose one of 'a', 'b'"):
        documents(pa.table({"a": ["x"], "b": ["y"]}))


def test_an_iterator_is_never_held_whole(written):
    tracemalloc.start()
    try:
        (path,) = written(f"{n} {'word ' * 20_000}" for n in range(400))
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()
    sizes = [batch.nbytes for batch in pa.ipc.open_stream(path)]
    assert (sum(sizes) > 40e6, max(sizes) < 5e6) == (True, True)


def test_a_dataframe_may_have_any_other_columns_and_any_index(documents):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(
        {"title": "T", "mixed": [1, "a", object(), None, {}], 7: 0}, index=[4, 4, 2, 1, 0]
    )
    frame["body"] = pandas.Series(ODD_TEXTS, dtype=object, index=frame.index)
    frame["score"] = pandas.array([0.7, 0.1, 0.1, 0.1, 0.9], dtype="float32")
    options = {"text_field": ["title", "body"], "where": "score >= 0.7"}
    assert documents(frame, **options) == ["T\n\na\ufffd b", "T\n\nc\nd"]
    assert documents(frame["body"]) == documents(frame[["body", 7]]) == ["a\ufffd b", "c\nd"]
    for kind in ("string", "category", "string[pyarrow]"):
        assert documents(pandas.DataFrame({"text": ["a", None, "b"]}, dtype=kind)) == ["a", "b"]
    with pytest.raises(DataError, match="--text-field"):
        documents(frame)


def test_a_dataset_gives_the_rows_that_iterating_it_gives(documents):
    datasets = pytest.importorskip("datasets")
    whole = datasets.Dataset.from_dict({"text": [f"text {n}" for n in range(500)], "n": range(500)})
    chosen = whole.shuffle(seed=0).filter(lambda row: row["n"] % 2).select(range(200))
    expected = [row["text"] for row in chosen]
    for inputs in (chosen, chosen.with_format("numpy"), chosen.to_iterable_dataset(), iter(chosen["text"])):
        assert documents(inputs) == expected
    shouting = chosen.with_transform(lambda rows: {"text": [text.upper() for text in rows["text"]]})
    assert documents(shouting) == [text.upper() for text in expected]
    with pytest.raises(UsageError, match="several splits"):
        documents(datasets.DatasetDict(train=whole))
