import json
import random
import sys

import pytest

from maskmill.pipeline import train_tokenizer
from maskmill.pipeline.new_tokenizer import trainer_process
from maskmill.schemas import DataError, MaskmillError, UsageError, read_manifest, storage
from maskmill.transforms.tokenize.encoding.library import is_version_0
from maskmill.transforms.tokenize.tokenizer.definition import token_ids
from support import SHARED, needs_shared
from support.building import build_toy, run_command
from support.decoded import documents_of
from support.toy import FAMILIES, added, toy_definition, toy_documents, write_jsonl, write_tokenizer

DOCUMENTS = toy_documents(200)
HINDI = ["हिन्दी भाषा में किताब लिखी गई है।", "कुल काल कील की कहानी सुनो।"] * 30


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_jsonl(tmp_path_factory.mktemp("text") / "corpus.jsonl", DOCUMENTS)


def definition_in(folder):
    return json.loads(storage.read_bytes(f"{folder}/tokenizer.json"))


def check_with_transformers(folder, dataset, texts, words):
    """`words` has the same ids around a mask as around the word that the mask hides."""
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(folder)
    manifest = read_manifest(dataset)
    assert len(tokenizer) == manifest.vocab_size
    assert (tokenizer.mask_token_id, tokenizer.pad_token_id) == (
        manifest.special_ids.mask,
        manifest.special_ids.pad,
    )
    assert tokenizer("")["input_ids"] == [*manifest.frame.before, *manifest.frame.after]
    expected = tokenizer(texts, add_special_tokens=False)["input_ids"]
    assert sorted(map(list, documents_of(dataset).values())) == sorted(expected)
    before, after = (tokenizer(text, add_special_tokens=False)["input_ids"] for text in (words, f" {words}"))
    masked = tokenizer(f"{words} {tokenizer.mask_token} {words}", add_special_tokens=False)["input_ids"]
    assert masked == [*before, tokenizer.mask_token_id, *after]
    return tokenizer


@pytest.mark.parametrize("family", FAMILIES)
def test_the_tokenizer_has_the_size_and_the_models_steps_and_none_of_its_leftovers(family, corpus, tmp_path):
    old = toy_definition(family)
    last = len(token_ids(old))
    leftovers = [added("<|endoftext|>", last), added("[unused0]", last + 1, special=False)]
    like = write_tokenizer(tmp_path, family, added_tokens=old["added_tokens"] + leftovers)
    result = train_tokenizer(corpus, tmp_path / "new", like=like, vocab_size=400)

    new = definition_in(tmp_path / "new")
    assert sorted(token_ids(new).values()) == list(range(400))
    assert [(t["id"], t["content"]) for t in new["added_tokens"]] == [
        (t["id"], t["content"]) for t in old["added_tokens"]
    ]
    assert not {"<|endoftext|>", "[unused0]", "中"} & token_ids(new).keys()
    assert all(new.get(part) == old.get(part) for part in ("normalizer", "pre_tokenizer", "decoder"))
    assert 1 < result.new.tokens_per_word < result.like.tokens_per_word
    assert (result.new.vocab_size, result.new.unknown_share, result.warnings) == (400, 0, [])
    assert result.training_bytes + result.held_out_bytes == sum(map(len, DOCUMENTS))
    dataset = build_toy(tmp_path, DOCUMENTS[:30], tokenizer=tmp_path / "new")
    assert read_manifest(dataset).notes == read_manifest(dataset).warnings == ()
    if is_version_0():
        check_with_transformers(tmp_path / "new", dataset, DOCUMENTS[:30], "ba ko")


@needs_shared
@pytest.mark.parametrize(
    ("like", "special"),
    [
        ("bert-base-uncased", "[PAD] [UNK] [CLS] [SEP] [MASK]"),
        ("roberta-base", "<s> <pad> </s> <unk> <mask>"),
        ("answerdotai/ModernBERT-base", "[UNK] [CLS] [SEP] [PAD] [MASK]"),
        ("xlm-roberta-base", "<s> <pad> </s> <unk> <mask>"),
    ],
)
def test_the_hubs_models_give_their_special_tokens_and_templates(like, special, tmp_path):
    lines = list(dict.fromkeys((SHARED / "reference/sentences.txt").read_text().split("\n")[:800]))
    train_tokenizer(iter(lines), tmp_path / "new", like=like, vocab_size=1000)
    new = definition_in(tmp_path / "new")
    assert [(token["id"], token["content"]) for token in new["added_tokens"]] == list(
        enumerate(special.split())
    )
    assert len(token_ids(new)) == 1000
    texts = [line.strip() for line in lines[:50] if line.strip()]
    dataset = build_toy(tmp_path, texts, tokenizer=tmp_path / "new", max_seq_length=512)
    if is_version_0():
        ours = check_with_transformers(tmp_path / "new", dataset, texts, "of the")
        theirs = sys.modules["transformers"].AutoTokenizer.from_pretrained(like)
        assert ours.special_tokens_map == theirs.special_tokens_map
        pairs = [tokenizer("the", "the") for tokenizer in (ours, theirs)]
        assert (
            ours.convert_ids_to_tokens(pairs[0].input_ids)[::2]
            == theirs.convert_ids_to_tokens(pairs[1].input_ids)[::2]
        )
        assert pairs[0].get("token_type_ids") == pairs[1].get("token_type_ids")


@pytest.mark.parametrize("family", ["wordpiece", "bpe"])
def test_the_same_text_and_seed_give_the_same_files_whatever_its_order_and_the_workers(family, tmp_path):
    documents, like = toy_documents(400), write_tokenizer(tmp_path, family)
    shuffled = random.Random(0).sample(documents * 2, 800)
    for number in range(4):
        write_jsonl(tmp_path / f"part-{number}.jsonl", shuffled[number::4])

    def trained(inputs, name, **options):
        result = train_tokenizer(
            inputs, tmp_path / name, like=like, vocab_size=500, sample_bytes=30_000, **options
        )
        assert 29_000 < result.training_bytes + result.held_out_bytes <= 30_000
        return definition_in(tmp_path / name)

    first = trained(iter(documents), "first")
    assert trained(tmp_path / "part-*", "second", workers=2) == first
    assert trained(iter(documents), "third", seed=1) != first


def test_filters_keep_text_out_of_the_vocabulary_and_are_counted(tmp_path):
    records = [{"text": text, "score": 5} for text in DOCUMENTS]
    records += [{"text": f"zzz {text}", "score": 1} for text in DOCUMENTS[:20]]
    records += [{"text": "qqq", "score": 5}, {"text": "xxx " * 5000, "score": 5}]
    records += [{"text": "yyy " + " ".join("abcdefghijklmno"), "score": 5}]
    (tmp_path / "test.txt").write_text(" ".join("abcdefghijklmno"))
    filters = {
        "where": "score > 3",
        "min_tokens": 4,
        "max_tokens": 1000,
        "exclude_overlap": tmp_path / "test.txt",
    }
    result = train_tokenizer(
        iter(records), tmp_path / "new", like=write_tokenizer(tmp_path), vocab_size=200, **filters
    )
    assert not set("zqxy") & token_ids(definition_in(tmp_path / "new")).keys()
    dropped = {"filtered": 20, "too_short": 1, "too_long": 1, "overlapping": 1}
    assert {name[8:]: n for name, n in result.counts.items() if name.startswith("dropped.")} == dropped


@pytest.mark.parametrize("family", FAMILIES)
def test_special_tokens_in_the_text_and_kept_tokens_are_in_the_vocabulary_once(family, tmp_path):
    texts = [f"<unk> {text} <mask> [MASK] [URL]" for text in DOCUMENTS]
    like = write_tokenizer(tmp_path, family)
    train_tokenizer(iter(texts), tmp_path / "new", like=like, vocab_size=400, keep_tokens=["[URL]"])
    assert sorted(token_ids(definition_in(tmp_path / "new")).values()) == list(range(400))
    dataset = build_toy(tmp_path, ["[URL]"], tokenizer=tmp_path / "new")
    assert list(map(list, documents_of(dataset).values())) == [[5]]


def test_a_tokenizer_without_mask_and_template_gets_them(corpus, tmp_path):
    bare = toy_definition("bpe")
    vocab = {token: number - 5 for token, number in bare["model"]["vocab"].items() if number >= 5}
    like = write_tokenizer(
        tmp_path, "bpe", added_tokens=[], post_processor=None, model=bare["model"] | {"vocab": vocab}
    )
    train_tokenizer(corpus, tmp_path / "new", like=like, vocab_size=300)
    manifest = read_manifest(build_toy(tmp_path, corpus, tokenizer=tmp_path / "new"))
    assert (manifest.vocab_size, manifest.special_ids.all, manifest.frame.size) == (300, (0, 1, 2, 3), 2)


def test_byte_fallback_leaves_nothing_unknown_and_no_token_spans_words(corpus, tmp_path):
    spacing = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "a", *(f"<0x{byte:02X}>" for byte in range(256))]
    model = {"type": "BPE", "unk_token": "<unk>", "byte_fallback": True, "merges": []}
    model["vocab"] = {token: number for number, token in enumerate(tokens)}
    like = write_tokenizer(tmp_path, "bpe", normalizer=spacing, pre_tokenizer=None, decoder=None, model=model)
    train_tokenizer(corpus, tmp_path / "new", like=like, vocab_size=500)
    assert not [token for token in token_ids(definition_in(tmp_path / "new")) if "▁" in token[1:]]
    counts = read_manifest(build_toy(tmp_path, ["ba 中"], tokenizer=tmp_path / "new")).counts["in"]
    assert "unknown_tokens" not in counts


@pytest.mark.parametrize("family", ["wordpiece", "unigram"])
def test_an_alphabet_larger_than_the_vocabulary_is_cut_and_the_unknown_text_reported(family, tmp_path):
    draw = random.Random(0)
    texts = ["".join(chr(0x4E00 + draw.randrange(600)) for _ in range(40)) for _ in range(200)]
    result = train_tokenizer(
        iter(texts), tmp_path / "new", like=write_tokenizer(tmp_path, family), vocab_size=305
    )
    assert result.new.vocab_size == 305
    assert result.new.unknown_share == pytest.approx(0.5, abs=0.15)
    assert "becomes the unknown token; raise --vocab-size" in result.warnings[0]


def test_dropped_marks_are_warned_of_by_script_and_the_remedy_keeps_them(tmp_path):
    texts, like = [*DOCUMENTS, " ".join(HINDI), "café " + " ".join(HINDI[::-1])], write_tokenizer(tmp_path)
    (warning,) = train_tokenizer(iter(texts), tmp_path / "a", like=like, vocab_size=300).warnings
    assert ("Devanagari" in warning, "Latin" in warning, "--strip-accents false" in warning) == (
        True,
        False,
        True,
    )
    assert not train_tokenizer(
        iter(texts), tmp_path / "b", like=like, vocab_size=300, strip_accents=False
    ).warnings
    assert "##ु" in token_ids(definition_in(tmp_path / "b"))


@pytest.mark.parametrize("family", FAMILIES)
def test_text_that_cant_fill_the_vocabulary_is_refused_with_the_size_that_it_gives(family, corpus, tmp_path):
    with pytest.raises(DataError, match=r"vocab_size=50000, and gives only [\d,]+ tokens; .* give more text"):
        train_tokenizer(corpus, tmp_path / "new", like=write_tokenizer(tmp_path, family), vocab_size=50_000)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocab_size": 100}, "give at least 261"),
        ({"vocab_size": "many"}, "vocab_size= can't be"),
        ({"like": "no/such/folder"}, "^like= no/such/folder does not exist"),
        ({"ids_field": "ids"}, "no option for training a tokenizer"),
    ],
)
def test_a_wrong_call_is_refused(options, message, corpus, tmp_path):
    with pytest.raises(UsageError, match=message):
        train_tokenizer(corpus, tmp_path / "new", **{"like": write_tokenizer(tmp_path, "bpe")} | options)


def test_an_output_that_cant_be_written_is_refused_before_any_reading(corpus):
    with pytest.raises(UsageError, match="can't be written"):
        train_tokenizer("no-such-input", corpus / "new", like="unused")


def test_a_list_of_whole_words_is_no_model_to_train_like(corpus, tmp_path):
    model = toy_definition("wordpiece")["model"] | {"type": "WordLevel"}
    with pytest.raises(UsageError, match="no subwords to learn"):
        train_tokenizer(corpus, tmp_path / "new", like=write_tokenizer(tmp_path, model=model))


def test_a_corpus_that_is_all_dropped_says_so(corpus, tmp_path):
    with pytest.raises(DataError, match=r"no text to train on \(dropped: too short: 200"):
        train_tokenizer(corpus, tmp_path / "new", like=write_tokenizer(tmp_path), min_tokens=10_000)


def test_an_older_tokenizer_is_replaced_only_when_asked_and_then_whole(corpus, tmp_path, s3_bucket):
    storage.write_bytes(f"{s3_bucket}/new/added_tokens.json", b'{"old": 300}')
    call = {
        "inputs": corpus,
        "output": f"{s3_bucket}/new",
        "like": write_tokenizer(tmp_path),
        "vocab_size": 300,
    }
    with pytest.raises(UsageError, match="overwrite=True"):
        train_tokenizer(**call)
    train_tokenizer(**call, overwrite=True)
    names = [entry.location.rpartition("/")[2] for entry in storage.list_files(f"{s3_bucket}/new")]
    assert names == ["tokenizer.json", "tokenizer_config.json"]


def test_the_command_shows_progress_and_both_tokenizers_figures(corpus, tmp_path):
    arguments = [
        corpus,
        "--like",
        write_tokenizer(tmp_path),
        "--vocab-size=3e2",
        "--output",
        tmp_path / "new",
    ]
    done = run_command("train-tokenizer", *arguments)
    assert "Sampling: 100%" in done.stderr
    assert done.stdout.count("tokens a word, 0.00% of the text unknown") == 2
    done = run_command("train-tokenizer", *arguments, "--overwrite", "--json")
    assert json.loads(done.stdout)["new"]["vocab_size"] == 300


@pytest.mark.skipif(is_version_0(), reason="0.x has its own trainers")
def test_trainers_that_cant_be_fetched_give_the_command_that_installs_them(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with pytest.raises(MaskmillError, match=f"tokenizers==0.23.3 --target {tmp_path}/maskmill/tokenizers-"):
        trainer_process.trainer_environment()
    assert list((tmp_path / "maskmill").iterdir()) == []
