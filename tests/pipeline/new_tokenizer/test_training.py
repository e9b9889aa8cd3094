import json
import random
import re
import sys

import pytest

from maskmill.pipeline import train_tokenizer
from maskmill.schemas import DataError, UsageError, read_manifest, storage
from maskmill.transforms.tokenize.encoding.library import is_version_0
from maskmill.transforms.tokenize.tokenizer.definition import token_ids
from support import SHARED, needs_shared
from support.building import build_toy
from support.decoded import documents_of
from support.toy import FAMILIES, added, toy_definition, toy_documents, write_jsonl, write_tokenizer

pytestmark = pytest.mark.skipif(not is_version_0(), reason="tokenizers 1.x has no trainers")
DOCUMENTS = toy_documents(200)
HINDI = "हिन्दी भाषा में किताब लिखी गई है कुल काल कील की कहानी सुनो"
TAMIL = "தமிழ் மொழியில் புத்தகம் எழுதப்பட்டது"
THAI = "หนังสือเล่มนี้ เขียนเป็นภาษาไทย"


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
    ours = check_with_transformers(tmp_path / "new", dataset, texts, "of the")
    theirs = sys.modules["transformers"].AutoTokenizer.from_pretrained(like)
    assert ours.special_tokens_map == theirs.special_tokens_map
    pairs = [tokenizer("the", "the") for tokenizer in (ours, theirs)]
    assert (
        ours.convert_ids_to_tokens(pairs[0].input_ids)[::2]
        == theirs.convert_ids_to_tokens(pairs[1].input_ids)[::2]
    )
    assert pairs[0].get("token_type_ids") == pairs[1].get("token_type_ids")


@pytest.mark.parametrize("family", FAMILIES)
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
def test_an_alphabet_larger_than_the_vocabulary_is_refused_or_if_allowed_cut(family, tmp_path):
    draw = random.Random(0)
    texts = ["".join(chr(0x4E00 + draw.randrange(600)) for _ in range(40)) for _ in range(200)]
    call = {"output": tmp_path / "new", "like": write_tokenizer(tmp_path, family), "vocab_size": 305}
    with pytest.raises(
        DataError, match=r"\d\d% of the text would become the unknown token.* raise vocab_size"
    ):
        train_tokenizer(iter(texts), **call)
    assert not (tmp_path / "new").exists()
    assert train_tokenizer(iter(texts), **call | {"vocab_size": 600}).new.unknown_share < 0.03
    result = train_tokenizer(iter(texts), **call, allow=["unknown-tokens"], overwrite=True)
    assert (result.new.vocab_size, len(result.warnings)) == (305, 1)
    assert result.new.unknown_share == pytest.approx(0.5, abs=0.15)


def test_words_too_long_for_wordpiece_are_refused_and_a_byte_level_tokenizer_takes_them(tmp_path):
    draw = random.Random(0)
    genes = ["".join(draw.choices("ACGT", k=500)) for _ in range(40)]
    with pytest.raises(DataError, match=r"limit on a word's length is 100 characters; .* byte-level"):
        train_tokenizer(iter(genes), tmp_path / "new", like=write_tokenizer(tmp_path), vocab_size=512)
    like = write_tokenizer(tmp_path, "bpe")
    assert train_tokenizer(iter(genes), tmp_path / "new", like=like, vocab_size=512).new.bytes_per_token > 3


def scrambled(words, count=100):
    draw = random.Random(0)
    return [" ".join(draw.choices(words.split(), k=30)) for _ in range(count)]


def with_steps(folder, family, **changes):
    return write_tokenizer(folder, family, **{k: toy_definition(family)[k] | v for k, v in changes.items()})


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("wordpiece", {}),
        ("bpe", {}),
        ("bpe", {"pre_tokenizer": {"add_prefix_space": True}}),
        (
            "unigram",
            {"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKD"}, {"type": "StripAccents"}]}},
        ),
    ],
)
def test_words_with_vowel_signs_stay_whole_and_distinct(family, changes, tmp_path):
    words = f"{HINDI} {TAMIL} {THAI}"
    texts = [*scrambled(words), *DOCUMENTS[:30]]
    like = with_steps(tmp_path, family, **changes)
    result = train_tokenizer(iter(texts), tmp_path / "new", like=like, vocab_size=600)
    assert all(script in result.notes[0] for script in ("Devanagari", "Tamil", "Thai"))
    dataset = build_toy(tmp_path, texts[90:110], tokenizer=tmp_path / "new", max_seq_length=512)
    tokenizer = check_with_transformers(tmp_path / "new", dataset, texts[90:110], "कुल काल")
    assert (
        len(set(tokenizer.tokenize(f" {words}")))
        == len(tokenizer.tokenize(f" {words}"))
        == len(words.split())
    )
    assert tokenizer.decode(tokenizer.encode(f" {words}"), skip_special_tokens=True).strip() == words
    assert (tokenizer.tokenize("ba") == tokenizer.tokenize(" ba")) == (family != "bpe" or bool(changes))


def test_accents_are_stripped_where_they_are_rare_or_that_is_asked_for(tmp_path):
    like = write_tokenizer(tmp_path)
    for name, more, options in (("a", ["café"], {}), ("b", scrambled(HINDI), {"strip_accents": True})):
        result = train_tokenizer(
            iter(DOCUMENTS + more), tmp_path / name, like=like, vocab_size=300, **options
        )
        assert definition_in(tmp_path / name)["normalizer"] == toy_definition("wordpiece")["normalizer"]
        assert result.notes == []


def test_wordpiece_takes_long_thai_clauses(tmp_path):
    texts = [text.replace(" ", "") for text in scrambled(THAI)]
    result = train_tokenizer(iter(texts), tmp_path / "new", like=write_tokenizer(tmp_path), vocab_size=100)
    assert result.new.unknown_share == 0
    dataset = build_toy(tmp_path, texts[:5], tokenizer=tmp_path / "new", max_seq_length=512)
    check_with_transformers(tmp_path / "new", dataset, texts[:5], THAI)


@needs_shared
@pytest.mark.parametrize("like", ["roberta-base", "bert-base-uncased"])
def test_real_hindi_takes_under_two_tokens_a_word(like, tmp_path):
    corpus = SHARED / "corpus/multilingual/hi-xquad.jsonl.gz"
    assert train_tokenizer(corpus, tmp_path / "new", like=like, vocab_size=3000).new.tokens_per_word < 1.8


JARGON = "pembrolizumab nivolumab thrombocytopenia hepatosplenomegaly"


@pytest.mark.parametrize("family", FAMILIES)
def test_an_extension_keeps_the_ids_shortens_its_text_and_lengthens_no_other(family, tmp_path):
    transformers = pytest.importorskip("transformers")
    old = toy_definition(family)
    size = len(token_ids(old))
    outside = [added("[URL]", size, special=False), added("<|end|>", size + 1)]  # as ModernBERT has them
    old["added_tokens"][4]["lstrip"] = True
    like = write_tokenizer(tmp_path, family, added_tokens=old["added_tokens"] + outside)
    texts = [f"{text} [URL] жук" for text in scrambled(JARGON)] + DOCUMENTS[:20]
    result = train_tokenizer(iter(texts), tmp_path / "new", extend=like, add=60)

    dataset = build_toy(tmp_path, texts[90:110], tokenizer=tmp_path / "new", max_seq_length=512)
    after = check_with_transformers(tmp_path / "new", dataset, texts[90:110], "ba ko")
    before = transformers.PreTrainedTokenizerFast(tokenizer_file=like)
    assert before.get_vocab().items() <= after.get_vocab().items()
    assert sorted(after.get_vocab().values()) == list(range(size + 62))
    assert len(after.tokenize(f" {JARGON} жук")) == 5
    assert result.new.bytes_per_token > 3 * result.like.bytes_per_token
    for text in toy_documents(50, seed=1):
        assert len(after.tokenize(text)) <= len(before.tokenize(text))


@pytest.mark.parametrize("family", ["wordpiece", "unigram"])
def test_few_new_tokens_go_to_the_words_that_save_most_and_not_to_their_parts(family, tmp_path):
    texts = scrambled(JARGON) + DOCUMENTS[:50]
    train_tokenizer(iter(texts), tmp_path / "new", extend=write_tokenizer(tmp_path, family), add=4)
    new = token_ids(definition_in(tmp_path / "new")).keys() - token_ids(toy_definition(family)).keys()
    assert {token.lstrip("▁") for token in new} == set(JARGON.split())


def test_an_old_merge_that_is_learnt_again_keeps_its_rank(tmp_path):
    model = toy_definition("bpe")["model"]
    model["vocab"] |= {token: len(model["vocab"]) + n for n, token in enumerate(["xy", "yz", "xyz", "xyzq"])}
    model["merges"] += [["x", "y"], ["y", "z"], ["x", "yz"], ["xyz", "q"]]  # xyzq still becomes xy z q
    texts = [f"xyzq\nxyz\n{n}" for n in range(50)]
    train_tokenizer(
        iter(texts), tmp_path / "new", extend=write_tokenizer(tmp_path, "bpe", model=model), add=3
    )
    merges = definition_in(tmp_path / "new")["model"]["merges"]
    assert merges[: len(model["merges"]) + 1] == [*model["merges"], ["xy", "z"]]
    assert merges.count(["xyz", "q"]) == 1


def test_an_extension_that_would_strip_vowel_signs_is_refused_and_both_remedies_work(tmp_path):
    call = {"output": tmp_path / "new", "extend": write_tokenizer(tmp_path), "add": 50, "overwrite": True}
    texts = scrambled(HINDI) + DOCUMENTS
    with pytest.raises(DataError, match=r"Devanagari .* strip_accents=False keeps .* strip_accents=True"):
        train_tokenizer(iter(texts), **call)
    for strips in (True, False):
        train_tokenizer(iter(texts), **call, strip_accents=strips)
        assert ("##ु" in token_ids(definition_in(tmp_path / "new"))) != strips


@needs_shared
@pytest.mark.parametrize("model", ["bert-base-uncased", "answerdotai/ModernBERT-base"])
def test_the_hubs_tokenizers_extend_to_german_at_no_cost_to_english(model, tmp_path):
    load = pytest.importorskip("transformers").AutoTokenizer.from_pretrained
    german = SHARED / "corpus/multilingual/de-books.jsonl.gz"
    result = train_tokenizer(german, tmp_path / "new", extend=model, add=300)
    assert result.new.tokens_per_word < 0.9 * result.like.tokens_per_word
    before, after = load(model), load(tmp_path / "new")
    assert before.get_vocab().items() <= after.get_vocab().items()
    assert (len(after), after.special_tokens_map) == (len(before) + 300, before.special_tokens_map)
    english = (SHARED / "reference/sentences.txt").read_text()[:100_000]
    assert len(after.tokenize(english)) <= len(before.tokenize(english))


def test_by_gives_a_small_language_more_of_the_vocabulary_and_reports_on_each(run, tmp_path):
    russian = str.maketrans("bdklmnrstaeiou", "бдклмнрстаеиоу")
    records = [{"text": text, "lang": "en"} for text in toy_documents(1000)]
    records += [{"text": text.lower().translate(russian), "lang": "ru"} for text in DOCUMENTS[:40]]
    corpus = tmp_path / "corpus.jsonl"
    corpus.write_text("".join(json.dumps(record) + "\n" for record in records))
    call = {"like": write_tokenizer(tmp_path, "bpe"), "vocab_size": 400, "by": "lang"}
    by_size = train_tokenizer(corpus, tmp_path / "a", **call, size_exponent=1).by
    balanced = train_tokenizer(corpus, tmp_path / "b", **call).by
    assert list(balanced) == ["en", "ru"]
    sizes = [own.text_bytes**0.3 for own in balanced.values()]
    assert balanced["ru"].share == pytest.approx(sizes[1] / sum(sizes))
    assert balanced["ru"].new.bytes_per_token > 1.05 * by_size["ru"].new.bytes_per_token

    flags = [
        "--like",
        call["like"],
        "--vocab-size=400",
        "--by=lang",
        "--size-exponent=0",
        "--output",
        tmp_path / "c",
    ]
    assert re.search(
        r"\n  ru .* kB +50.0% +\d.\d\d +\d.\d\d +0.00%", run("train-tokenizer", corpus, *flags).out
    )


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
        ({"extend": "other"}, "give either like="),
        ({"add": 10}, "extend.? goes with"),
        ({"like": None, "extend": "other", "add": 10, "vocab_size": 300}, "extend.? goes with"),
        ({"like": None, "extend": "no/such/folder", "add": 10}, "extend=? no/such/folder does not exist"),
        ({"size_exponent": 0.5}, "the field whose values it balances"),
        ({"by": "lang", "size_exponent": -1}, "give a number from 0"),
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


def test_a_doubtful_reading_is_refused_as_by_build(tmp_path):
    (folder := tmp_path / "corpus").mkdir()
    write_jsonl(folder / "train.jsonl", DOCUMENTS)
    write_jsonl(folder / "test.jsonl", DOCUMENTS[:50])
    call = {"output": tmp_path / "new", "like": write_tokenizer(tmp_path), "vocab_size": 200}
    with pytest.raises(DataError, match=r"name only the other files.*test-files"):
        train_tokenizer(folder, **call)
    with pytest.raises(DataError, match="unused-options"):
        train_tokenizer(folder / "train.jsonl", **call, header=True)
    assert "test.jsonl" in train_tokenizer(folder, **call, allow=["test-files"]).warnings[0]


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


def test_the_command_shows_progress_and_both_tokenizers_figures(run, corpus, tmp_path):
    arguments = [
        corpus,
        "--like",
        write_tokenizer(tmp_path),
        "--vocab-size=3e2",
        "--output",
        tmp_path / "new",
    ]
    done = run("train-tokenizer", *arguments)
    assert "Sampling: 100%" in done.err
    assert done.out.count("tokens a word, 0.00% of the text unknown") == 2
    assert run("train-tokenizer", *arguments, "--overwrite", "--json").json["new"]["vocab_size"] == 300
