import gzip

import pytest

from support.corpora import read

PYTHON = "import os\n\n\ndef turn(n):\n\tif n:  \n\n\t\treturn n"
FILES = {
    "a.py": PYTHON,
    "a.JAVA": "class A {\n\n    int n;\n}",
    "a.lua": "#!/usr/bin/env lua\n\nprint(1)",
    "a.php": "<?php\n\necho 1;",
    "a.js": '{"a": 1}\n\n{"a": 2}',
    "a.cs": "using System;\n\nclass A {\n}",
    "a.ts": "const a = 1;\n\nexport default a;",
    "a.sh": "#!/bin/sh\n\nls",
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_one_document_with_its_whitespace(save, name):
    assert read(save(name, FILES[name] + "\n"), slice_bytes=5).documents == [FILES[name]]
    assert read(save(f"{name}.gz", gzip.compress(FILES[name].encode()))).documents == [FILES[name]]


@pytest.mark.parametrize("name", ["train.cs", "train.pl", "train.sh", "c"])
def test_a_language_of_a_parallel_corpus_is_no_code(save, name):
    lines = ["Mlýn stojí u řeky;", "Kolo se točí (celý den)."]
    assert read(save(name, "\n".join(lines))).documents == lines


def test_options_still_decide(save):
    assert len(read(save("a.py", PYTHON), documents="blank-line").documents) == 3
    assert len(read(save("a.py", PYTHON), format="text").documents) == 3
    assert read(save("a", PYTHON), format="code").documents == [PYTHON]


def test_a_header_beside_its_source_is_no_copy(save):
    assert read(save("a.c", "int a;"), save("a.h", "int b;")).doubts == ""


def test_a_list_of_single_words_is_refused(save):
    path = save(
        "a.jsonl", '{"words": ["def", "turn", "(", "n", ")"], "lines": ["a b", "c", "d", "e", "f"]}\n' * 2
    )
    assert "a list of single words" in read(path, text_field="words").doubts
    assert read(path, text_field="lines").doubts == ""
