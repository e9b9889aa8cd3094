"""The inputs of ../shared/open-cases, each through a whole build. Other tests have inputs of their own."""

import pytest

from support import SHARED, needs_shared

pytestmark = needs_shared
BERT, XLM_R = "--tokenizer=bert-base-uncased", "--tokenizer=xlm-roberta-base"
#: Each command line, with its count of documents or words from its warnings or error.
CASES = {
    f"folder-test-split-trained-on/input {BERT}": "--validation-input",
    f"folder-test-split-trained-on/txt {BERT}": "txt/test.txt",
    f"pretokenized-id-becomes-corpus/input {BERT}": "pass --ids-field input_ids",
    f"pretokenized-id-becomes-corpus/parquet {BERT}": "pass --ids-field input_ids",
    f"pretokenized-id-becomes-corpus/input {BERT} --ids-field=input_ids": 12,
    f"pretokenized-id-becomes-corpus/parquet {BERT} --ids-field=input_ids": 12,
    f"mds-text/input {BERT}": 4,
    f"mds-text/input {BERT} --where=score>=2": 2,
    f"mds-token-ids/input {BERT}": "pass --ids-field input_ids",
    f"mds-token-ids/input {BERT} --ids-field=input_ids": 4,
    "fasta-lines-become-documents/input --tokenizer=fasta-lines-become-documents/tok": 12,
    f"code-files-cut-at-blank-lines/input/**/*.py {BERT}": 6,
    f"token-list-joined-by-blank-lines/input {BERT} --text-field=code_tokens": "single words",
    f"sep-in-text-split-silently/input {BERT}": "special tokens [SEP] (",
    f"sep-in-text-split-silently/xlmr {XLM_R}": "special tokens </s> (",
    "softmasked-dna-half-lost/input --tokenizer=softmasked-dna-half-lost/tok": "in upper case",
    "all-unknown-wrong-advice/input --tokenizer=all-unknown-wrong-advice/tok": "--do-lower-case false",
    "all-unknown-wrong-advice/protein --tokenizer=all-unknown-wrong-advice/tok-protein": "a space between",
    "char-tokenizer-refused-on-1x/input --tokenizer=char-tokenizer-refused-on-1x/tok": 12,
}


@pytest.mark.parametrize("case", CASES)
def test_a_case_reads_as_its_readme_says(case, run, tmp_path, monkeypatch):
    monkeypatch.chdir(SHARED / "open-cases")
    result = run("build", *case.split(), "--output", tmp_path / "out", "--json", "--workers=1")
    if isinstance(CASES[case], str):
        assert CASES[case] in result.err
    else:
        assert (result.json["counts"]["in"]["documents"], result.json["warnings"]) == (CASES[case], [])
