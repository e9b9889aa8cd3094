"""The inputs of ../shared/open-cases and defaults, each through a whole build. Other tests have inputs of their own."""

import pytest

from support import SHARED, needs_shared

pytestmark = needs_shared
BERT, XLM_R = "--tokenizer=bert-base-uncased", "--tokenizer=xlm-roberta-base"
#: Each command line, with its count of documents or words from its refusal.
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
MBERT = "--tokenizer=bert-base-multilingual-cased"
DEFAULTS = {
    "test-file-beside-corpus": "--validation-input",
    "same-name-two-formats": "train.csv",
    "side-file-trained-on": "urls.txt",
    "articles-cut-into-paragraphs": {"documents": 6},
    "articles-skipped-by-name": "Citation.txt",
    "one-blank-line-joins-all": "--documents",
    "labels-become-the-corpus": "--text-field",
    "title-above-one-column": "--text-field comment",
    "title-above-one-column --text-field=comment": {"documents": 3},
    "total-row-makes-numbers-text": {"documents": 8},
    "nearly-all-unknown": "--allow unknown-tokens\n",
    "pairs-lose-the-text --preset=bert": "--sentences split",
    f"nfd-text-unknown {MBERT}": "--normalize nfc",
    f"nfd-text-unknown {MBERT} --normalize=nfc": {"tokens": 680},
    "html-entities-kept --tokenizer=roberta-base": {"tokens": 66},
    "fasta-alignment-gaps": {"tokens": 1800},
    "ids-attention-mask-ignored --ids-field=input_ids --tokenizer=answerdotai/ModernBERT-base": {
        "tokens": 436
    },
    "mds-ids-as-bytes --ids-field=tokens": "--ids-dtype",
    "mds-ids-as-bytes --ids-field=tokens --ids-dtype=int64": {"documents": 8, "tokens": 162},
    "validation-same-tokens-leak --validation-input=CASE/input/dev.jsonl": {"in_validation": 10 + 20},
    f"overlap-misses-short-items --exclude-overlap=CASE/benchmark.jsonl {MBERT}": {"overlapping": 2},
}


@pytest.mark.parametrize("case", CASES)
def test_a_case_reads_as_its_readme_says(case, run, tmp_path, monkeypatch):
    monkeypatch.chdir(SHARED / "open-cases")
    result = run("build", *case.split(), "--output", tmp_path / "out", "--json", "--workers=1")
    if isinstance(CASES[case], str):
        assert (result.status, CASES[case] in result.err) == (1, True), result.err
    else:
        assert result.json["counts"]["in"]["documents"] == CASES[case]


@pytest.mark.parametrize("case", DEFAULTS)
def test_a_default_is_right_or_refused(case, run, tmp_path):
    folder = SHARED / "defaults" / case.split()[0]
    options = case.replace("CASE", str(folder)).split()[1:]
    tokenizer = f"--tokenizer={folder}/tok" if (folder / "tok").exists() else BERT
    result = run(
        "build", folder / "input", tokenizer, *options, "--output", tmp_path, "--json", "--workers=1"
    )
    if isinstance(DEFAULTS[case], str):
        assert (result.status, DEFAULTS[case] in result.err) == (1, True), result.err
        assert not list(tmp_path.glob("*.arrow"))
    else:
        counts = result.json["counts"]
        assert (counts["in"] | counts["dropped"]).items() >= DEFAULTS[case].items()
