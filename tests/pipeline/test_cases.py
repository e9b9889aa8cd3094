"""Inputs that once went wrong, each through a whole build, and again with the remedy that it advises.

Each reading case has an input of our own. Where ../shared/cases is, its inputs and tokenizers are tried too.
"""

import itertools
import json
import shlex
import zlib

import pyarrow as pa
import pytest

from support import SHARED, needs_shared
from support.corpora import COMPRESSORS, as_jsonl, as_parquet, as_rows, as_tar
from support.decoded import documents_of, library_ids, manifest_of, sequences_of
from support.toy import toy_definition, write_tokenizer

MILL = "The mill stands by the river. Its wheel turns all day."
FLOUR = "Flour is sold on Fridays, and the baker comes early."
POND = "In winter the pond freezes. Nobody grinds then."
ROOF = "A new roof was put on last spring."
ALL = [MILL, FLOUR, POND, ROOF]
PAIRS = [f"{MILL}\n\n{FLOUR}", f"{POND}\n\n{ROOF}"]


def as_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


#: The files of each reading case, by name.
INPUTS = {
    "csv-headerless-first-row-lost": {"reviews.csv": f"Great flour\n{MILL}\n{POND}\n"},
    "csv-spark-backslash": {
        "part-0.csv": f'n,text\n7,"She said \\"grind it\\" and left."\n8,"{FLOUR}"\n'
        '9,"He wrote \\"flour\\", then stopped."\n'
    },
    "csv-title-plus-body": {"pages.csv": as_rows([["title", "body"], ["Mill", MILL], ["Pond", POND]])},
    "field-dolma-attributes": {
        "documents/0.json.gz": COMPRESSORS["gz"](as_jsonl(ALL)),
        "attributes/0.json": as_lines({"id": f"page-{n}", "quality": [[0, 9, 0.5]]} for n in range(4)),
    },
    "field-late-column-takes-title": {
        "papers.jsonl": as_lines(
            {"title": f"Paper {n}", "abstract": POND if n > 110 else None} for n in range(115)
        )
    },
    "field-parquet-list-takes-title": {
        "pages.parquet": as_parquet(
            pa.table({"title": ["Mill", "Pond"], "paragraphs": [[MILL, FLOUR] * 50, [POND, ROOF] * 50]})
        )
    },
    "folder-delta-log": {
        "part-0.parquet": as_parquet(ALL),
        "_delta_log/0.json": '{"add": {"path": "part-0"}}',
    },
    "folder-side-files": {
        "corpus.jsonl": as_jsonl(ALL),
        "fetch.sh": "#!/bin/sh\ncurl -O $1\n",
        "fetch.log": "4 records saved\n",
        "info.json": '{"title": "about mills"}',
    },
    "hadoop-deflate": {"part-00000.deflate": zlib.compress("\n".join(ALL).encode())},
    "json-list-of-paragraphs": {"pages.jsonl": as_jsonl([[MILL, FLOUR], [POND, ROOF]])},
    "json-pandas-default": {"a.json": json.dumps({"text": dict(enumerate(ALL))})},
    "json-wrapped-records": {
        "set.json": json.dumps({"name": "mills", "data": [{"text": f"{MILL} {n}"} for n in range(200)]})
    },
    "markup-html-after-comment": {"page.html": f"<!-- a copy -->\n<html><body>{ROOF}</body></html>\n"},
    "tar-openwebtext": {
        "part.xz": COMPRESSORS["xz"](as_tar({f"{n}.txt": text for n, text in enumerate(ALL)}))
    },
    "tsv-headerless-label-refused": {"labels.tsv": f"good\tGreat flour\nbad\t{MILL}\ngood\t{FLOUR}\n"},
    "txt-chinese-taken-for-csv": {
        "reviews.txt": "这个磨坊很好,面粉也便宜\n送货太慢了,不会再买\n味道不错,推荐\n"
    },
    "txt-endoftext": {"tales.txt": f"{MILL}\n{FLOUR}<|endoftext|>{POND}\n\n{ROOF}\n"},
    "txt-leipzig-numbers": {"sentences.txt": "".join(f"{n}\t{text}\n" for n, text in enumerate(ALL, 1))},
    "wikitext-false-title": {
        "wiki.raw": f" = Mill = \n \n {MILL} \n Note : W \n = Wins ; L = \n Losses \n \n = = Use = = \n \n"
        f" {FLOUR} \n \n = Pond = \n \n {POND} \n"
    },
}
REFUSALS = {
    "csv-spark-backslash": "pass --csv-escape backslash",
    "csv-title-plus-body": "choose one of 'title', 'body' with --text-field",
    "field-dolma-attributes": "the files disagree on the text field",
    "field-late-column-takes-title": "choose one of 'title', 'abstract' with --text-field",
    "field-parquet-list-takes-title": "choose one of 'title', 'paragraphs' with --text-field",
    "folder-delta-log": "is a table in the Delta format",
    "hadoop-deflate": "decompress it first",
    "json-pandas-default": 'orient="records"',
    "json-wrapped-records": "'data.text' with --text-field",
    "markup-html-after-comment": "is an HTML page",
    "tok-mecab-class-in-config-json": "needs BertJapaneseTokenizer",
    "tsv-headerless-label-refused": "pass --header no",
    "csv-headerless-first-row-lost": "('Great flour') may be a header or data",
    "tok-bpe-without-unk": "drops what it doesn't know",
    "tok-caseless-script-loses-marks": "pass --strip-accents false",
    "tok-own-special-tokens": "pass --keep-tokens '[URL]'",
    "txt-endoftext": "pass --document-separator '<|endoftext|>'",
    "txt-leipzig-numbers": "--text-field 2",
}
#: By the case's name and its options.
DOCUMENTS = {
    "csv-headerless-first-row-lost --header no": ["Great flour", MILL, POND],
    "csv-spark-backslash --csv-escape backslash": [
        'She said "grind it" and left.',
        FLOUR,
        'He wrote "flour", then stopped.',
    ],
    "csv-title-plus-body --text-field title,body": [f"Mill\n\n{MILL}", f"Pond\n\n{POND}"],
    "field-late-column-takes-title --text-field abstract --dedup": [POND],
    "field-parquet-list-takes-title --text-field paragraphs": ["\n\n".join([pair] * 50) for pair in PAIRS],
    "folder-side-files": ALL,
    "json-list-of-paragraphs": PAIRS,
    "json-wrapped-records --text-field data.text": [f"{MILL} {number}" for number in range(200)],
    "tar-openwebtext": ALL,
    "tsv-headerless-label-refused --header no --text-field 2": ["Great flour", MILL, FLOUR],
    "txt-chinese-taken-for-csv": ["这个磨坊很好,面粉也便宜", "送货太慢了,不会再买", "味道不错,推荐"],
    "txt-endoftext --document-separator <|endoftext|>": [f"{MILL}\n{FLOUR}", f"{POND}\n\n{ROOF}"],
    "txt-leipzig-numbers --text-field 2": ALL,
    "wikitext-false-title": [
        f"= Mill = \n \n {MILL} \n Note : W \n = Wins ; L = \n Losses \n \n = = Use = = \n \n {FLOUR}",
        f"= Pond = \n \n {POND}",
    ],
}
TOKENS = {
    "tok-added-tokens-json": "[CLS] the flourmill turns . [SEP]",
    "tok-caseless-script-loses-marks --strip-accents false": "[CLS] が ##ぎ है [SEP]",
    "tok-config-contradicts-json": "[CLS] The Mill [SEP]",
    "tok-esm": "<cls> M K T <eos>",
    "tok-own-special-tokens --keep-tokens [URL]": "[CLS] see [URL] [SEP]",
    "tok-vocab-json-merges": "<s> ab </s>",
}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="module", params=["own", pytest.param("shared", marks=needs_shared)])
def cases(request, tmp_path_factory):
    """A folder with `CASE/input`."""
    if request.param == "shared":
        return SHARED / "cases"
    folder = tmp_path_factory.mktemp("cases")
    for case, files in INPUTS.items():
        for name, content in files.items():
            (path := folder / case / "input" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


@pytest.fixture
def build(run, cases, tmp_path, out):
    """Takes a case's name and options. A case without a tokenizer gets one that loses no byte."""

    def build(line, inputs=None):
        case, *options = shlex.split(line)
        if not (cases / case).exists():
            pytest.skip("tests/transforms/tokenize has tokenizers of our own for this")
        own = cases / case / "tok"
        tokenizer = own if own.exists() else write_tokenizer(tmp_path, "bpe")
        inputs = inputs or cases / case / "input"
        return run("build", inputs, "--tokenizer", tokenizer, "--output", out, "--workers", 1, *options)

    return build


def assert_built(result):
    assert result.status == 0, result.err


def assert_stored(out, documents):
    assert sorted(documents_of(out).values()) == sorted(library_ids(toy_definition("bpe"), documents))


def test_every_case_is_covered(cases):
    covered = {line.split()[0] for line in itertools.chain(REFUSALS, DOCUMENTS, TOKENS)}
    assert {case for case in covered if not case.startswith("tok-")} == set(INPUTS)
    assert covered >= {path.name for path in cases.iterdir() if path.is_dir()}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusals(build, out, case):
    result = build(case)
    assert result.status in (1, 2)
    assert REFUSALS[case] in result.err.splitlines()[-1]
    assert not (out / "manifest.json").exists()


@pytest.mark.parametrize("line", DOCUMENTS)
def test_documents(build, out, line):
    assert_built(build(line))
    assert_stored(out, DOCUMENTS[line])


@pytest.mark.parametrize("line", TOKENS)
def test_tokens(build, out, line):
    assert_built(build(line))
    saved = json.loads((out / manifest_of(out)["tokenizer"] / "tokenizer.json").read_text())
    ids = saved["model"]["vocab"] | {token["content"]: token["id"] for token in saved["added_tokens"]}
    assert [sequence.ids for sequence in sequences_of(out)] == [
        [ids[token] for token in TOKENS[line].split()]
    ]


@pytest.mark.parametrize(
    ("case", "part"), [("field-dolma-attributes", "documents"), ("folder-delta-log", "**/*.parquet")]
)
def test_naming_the_corpus_within_a_refused_folder_works(build, cases, out, case, part):
    assert_built(build(f"{case} --allow table-files", cases / case / "input" / part))
    assert_stored(out, ALL)


def test_markup_can_be_kept(build, cases, out):
    assert_built(build("markup-html-after-comment --format text --documents file"))
    assert_stored(out, [(cases / "markup-html-after-comment/input/page.html").read_text().strip()])


def test_hadoops_output_is_read_once_it_is_decompressed(build, cases, out, tmp_path):
    text = zlib.decompress((cases / "hadoop-deflate/input/part-00000.deflate").read_bytes())
    (tmp_path / "part-00000").write_bytes(text)
    assert_built(build("hadoop-deflate", tmp_path / "part-00000"))
    assert_stored(out, ALL)


def test_pandas_layout_is_read_once_it_is_saved_as_advised(build, cases, out, tmp_path):
    frame = pytest.importorskip("pandas").read_json(cases / "json-pandas-default/input/a.json")
    frame.to_json(tmp_path / "a.json", orient="records", lines=True)
    assert_built(build("json-pandas-default", tmp_path / "a.json"))
    assert_stored(out, ALL)
