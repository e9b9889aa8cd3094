"""The ids are AutoTokenizer's, whatever lies in the folder."""

import base64
import itertools
import json
import struct

import pytest

from maskmill.schemas import MaskmillError, UsageError, read_manifest
from maskmill.schemas.tokenizer_object import capture_tokenizer
from maskmill.transforms.tokenize.tokenizer.class_choice import CLASS_OF_MODEL_TYPE, PLAIN, class_of
from maskmill.transforms.tokenize.tokenizer.class_rules import RULES
from maskmill.transforms.tokenize.tokenizer.definition import steps
from maskmill.transforms.tokenize.tokenizer.files import TokenizerFiles
from support.building import build_toy
from support.decoded import sequences_of, shard_bytes
from support.tokenizer_folders import ESM_VOCAB, bpe_files, ids_of, load, word_pieces, write_folder
from support.toy import FAMILIES, added, toy_definition, toy_documents

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

TEXTS = [
    "Bako dili, Bá é 中文 12  34.",
    " ``Ka''  la\n\nmo\tne! ",
    "flourmill Flourmill baflourmill ﬁ \x00ก ☃ e\u0301",
]
FAMILY_OF = {"WordPiece": "wordpiece", "BPE": "bpe", "Unigram": "unigram"}
MAPS_NOTHING = base64.b64encode(struct.pack("<I", 1024) + bytes(1024)).decode()
SETTINGS = [
    {},
    {
        "do_lower_case": False,
        "add_prefix_space": True,
        "strip_accents": True,
        "keep_accents": False,
        "legacy": True,
    },
    {"do_lower_case": True, "add_prefix_space": False, "strip_accents": False, "keep_accents": True},
    {"tokenize_chinese_chars": False, "split_by_punct": True, "clean_text": False, "add_bos_token": True},
]


def auto(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)


def assert_same_ids(folder, texts=TEXTS, *, pairs=True, **options):
    theirs, ours = auto(folder), load(folder, **options)
    adds_template = any("would not add" in note for note in ours.notes)
    for text in texts:
        ids = ids_of(ours, text)
        assert (ids[1:-1] if adds_template else ids) == theirs(text)["input_ids"], text
    special = ours.vocabulary.special_ids
    assert theirs.mask_token_id in (None, special.mask)
    assert theirs.pad_token_id in (None, special.pad)
    if pairs and not adds_template:
        ours = load(folder, objective="nsp", **options)
        assert ids_of(ours, *texts[:2]) == theirs(*texts[:2])["input_ids"]
    return ours, theirs


def saved_tokenizer(kind):
    """Has every default special token of the classes, and steps that no class would build."""
    definition = toy_definition(FAMILY_OF[kind])
    vocab = definition["model"]["vocab"]
    known = {entry[0] for entry in vocab} if kind == "Unigram" else set(vocab)
    wanted = {token for rule in RULES.values() for token in rule.tokens.values()} | {"Ba", "é", "BA"}
    for token in sorted(wanted - known):
        if kind == "Unigram":
            vocab.append([token, 0.0])
        else:
            vocab[token] = len(vocab)
    return definition | {"normalizer": {"type": "NFKC"}, "pre_tokenizer": {"type": "Whitespace"}}


def pipeline_of(tokenizer):
    definition = json.loads(tokenizer.to_str())
    found = {part: steps(definition[part]) for part in ("normalizer", "pre_tokenizer")}
    return found | {key: value or None for key, value in definition["model"].items()}


@pytest.mark.parametrize("name", sorted(RULES.keys() - {"Esm"}))
def test_each_class_builds_what_it_builds_in_transformers(tmp_path, name):
    for number, settings in enumerate(SETTINGS):
        definition = saved_tokenizer(RULES[name].kind)
        if name == "T5":  # whose unknown token is always number 2
            vocab = definition["model"]["vocab"]
            vocab[2], vocab[3], definition["added_tokens"] = vocab[3], vocab[2], []
        if number == 2:
            definition["post_processor"] = None
        if number % 2:
            definition["normalizer"] = {"type": "Precompiled", "precompiled_charsmap": MAPS_NOTHING}
        settings = settings | {"tokenizer_class": f"{name}Tokenizer"}
        folder = write_folder(
            tmp_path / str(number), tokenizer_json=definition, tokenizer_config_json=settings
        )
        ours, theirs = assert_same_ids(folder, pairs=name != "Funnel")
        rebuilt = tokenizers.Tokenizer.from_str(ours.definition.decode())
        assert pipeline_of(rebuilt) == pipeline_of(theirs.backend_tokenizer)


def test_the_table_of_model_types_is_that_of_transformers():
    from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES

    known = {kind: name for kind, name in TOKENIZER_MAPPING_NAMES.items() if kind in CLASS_OF_MODEL_TYPE}
    assert len(known) > 300
    for kind, name in known.items():
        theirs = class_of(TokenizerFiles("folder", {}), {"tokenizer_class": name or "Unavailable"})
        ours = CLASS_OF_MODEL_TYPE[kind]
        assert ours == theirs or not {ours, theirs} & {*RULES, PLAIN}, kind


def test_no_class_of_transformers_is_taken_for_a_users_own():
    names = [name for name in dir(transformers) if name.endswith(("Tokenizer", "TokenizerFast"))]
    files = TokenizerFiles("folder", {"tokenizer.json": b"{}"})
    plain = {
        name.partition("Tokenizer")[0]
        for name in names
        if class_of(files, {"tokenizer_class": name}) == PLAIN
    }
    assert len(names) > 100
    assert plain <= {"PreTrained", "Bloom", "Auto", "Basic", "Character", "Mecab", "Wordpiece"}


NAMING = [
    {"tokenizer_config_json": {"tokenizer_class": "BertTokenizerFast"}},
    {"tokenizer_config_json": {"tokenizer_class": "ElectraTokenizer", "do_lower_case": False}},
    {"config_json": {"model_type": "distilbert"}},
    {
        "config_json": {
            "model_type": "encoder-decoder",
            "encoder": {"model_type": "bert"},
            "decoder": {"model_type": "gpt2"},
        }
    },
    {"config_json": {"model_type": "bert"}, "tokenizer_config_json": {"strip_accents": False}},
    {"config_json": {"model_type": "roberta", "tokenizer_class": "BertTokenizer"}},
    {"config_json": {"model_type": "albert"}, "tokenizer_config_json": {"tokenizer_class": "BertTokenizer"}},
]
NAMING_PLAIN = [
    {},
    {"tokenizer_config_json": {"do_lower_case": True}},
    {"config_json": {"model_type": "of-our-own"}},
    {"tokenizer_config_json": {"tokenizer_class": "OurOwnTokenizerFast"}},
    {
        "config_json": {"model_type": "bert"},
        "tokenizer_config_json": {"tokenizer_class": "RetriBertTokenizer"},
    },
    {
        "config_json": {"model_type": "modernbert"},
        "tokenizer_config_json": {"tokenizer_class": "BertTokenizer"},
    },
    {
        "config_json": {"model_type": "bert"},
        "tokenizer_config_json": {"tokenizer_class": "PreTrainedTokenizerFast"},
    },
]


def additions(size):
    flourmill = {"content": "flourmill", "special": False}
    return [
        ({}, {}),
        ({"added_tokens_json": {"flourmill": size}}, {}),
        ({}, {"added_tokens_decoder": {size: flourmill}}),
        ({}, {"added_tokens_decoder": {size: flourmill | {"normalized": False, "single_word": True}}}),
        ({"added_tokens_json": {"flourmill": size}}, {"added_tokens_decoder": {}}),
        (
            {"special_tokens_map_json": {"mask_token": "[PAD]", "pad_token": "[MASK]"}},
            {"mask_token": "[MASK]"},
        ),
        ({}, {"bos_token": "<new>", "mask_token": "<hidden>"}),
    ]


@pytest.mark.parametrize(
    ("layout", "naming"),
    [*itertools.product(["vocab.txt", "json"], NAMING), *itertools.product(["json"], NAMING_PLAIN)],
)
def test_the_files_beside_a_vocabulary_count_as_they_do_for_auto_tokenizer(tmp_path, layout, naming):
    definition = toy_definition("wordpiece")
    definition["normalizer"]["lowercase"] = False
    vocabulary = {"tokenizer_json": definition} if layout == "json" else {"vocab_txt": word_pieces()}
    for number, (files, settings) in enumerate(additions(len(word_pieces()))):
        settings = {"tokenizer_config_json": naming.get("tokenizer_config_json", {}) | settings}
        assert_same_ids(write_folder(tmp_path / str(number), **vocabulary | naming | files | settings))


@pytest.mark.parametrize("name", ["BertTokenizer", "PreTrainedTokenizerFast"])
def test_a_token_that_only_tokenizer_json_adds(tmp_path, name):
    definition = toy_definition("wordpiece")
    definition["added_tokens"].append(added("flourmill", len(word_pieces()), special=False))
    for number, stale in enumerate([{}, {"added_tokens_decoder": {}}]):
        settings = {"tokenizer_class": name} | stale
        assert_same_ids(
            write_folder(tmp_path / str(number), tokenizer_json=definition, tokenizer_config_json=settings)
        )


@pytest.mark.parametrize("model_type", ["roberta", "longformer", "gpt2", "gpt_neox", "qwen2", "deberta"])
def test_vocab_json_with_merges(tmp_path, model_type):
    for number, settings in enumerate(
        [{}, {"add_prefix_space": True, "add_bos_token": True, "bos_token": "<s>"}]
    ):
        files = bpe_files() | {"config_json": {"model_type": model_type}, "tokenizer_config_json": settings}
        assert_same_ids(write_folder(tmp_path / str(number), **files))


def test_a_llama_class_over_byte_level_bpe_is_ignored(tmp_path):
    settings = {"tokenizer_class": "LlamaTokenizerFast"}
    assert_same_ids(
        write_folder(tmp_path, tokenizer_json=toy_definition("bpe"), tokenizer_config_json=settings)
    )


@pytest.mark.parametrize(
    "naming",
    [{"config_json": {"model_type": "esm"}}, {"tokenizer_config_json": {"tokenizer_class": "EsmTokenizer"}}],
)
def test_esm(tmp_path, naming):
    proteins = ["MKTAAAL-.", "M K\nT", "MxyzK ab cd J", "mkt<null_1>"]
    assert_same_ids(write_folder(tmp_path, vocab_txt=ESM_VOCAB, **naming), proteins)


def test_esm_without_an_end_token(tmp_path):
    settings = {"tokenizer_class": "EsmTokenizer", "eos_token": None}
    folder = write_folder(tmp_path / "tok", vocab_txt=ESM_VOCAB, tokenizer_config_json=settings)
    (sequence,) = sequences_of(build_toy(tmp_path, ["MKTAA"], tokenizer=folder))
    assert sequence.ids == auto(folder)("MKTAA")["input_ids"]


def test_kept_tokens_get_auto_tokenizers_ids(tmp_path):
    settings = {"tokenizer_class": "BertTokenizer", "additional_special_tokens": ["[URL]", "[A]", "[USER]"]}
    folder = write_folder(tmp_path, vocab_txt=word_pieces("[URL]"), tokenizer_config_json=settings)
    assert_same_ids(folder, ["ba [URL]ko [url]", "[USER] di"], keep_tokens=["[URL]", "[USER]"])


@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-cased",
        "distilbert/distilbert-base-uncased",
        "FacebookAI/roberta-base",
        "albert/albert-base-v2",
        "answerdotai/ModernBERT-base",
        "facebook/esm2_t6_8M_UR50D",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ],
)
def test_tokenizers_on_the_hub(name):
    try:
        ours = load(name, add_missing_tokens=True)
    except MaskmillError as error:
        if "is not a path" not in str(error):
            raise
        pytest.skip(str(error))
    theirs, frame = auto(name), ours.vocabulary.frame
    text = " ".join(TEXTS) + " MKTAYIAK"
    assert ids_of(ours, text)[len(frame.before) : -len(frame.after)] == theirs.encode(
        text, add_special_tokens=False
    )
    assert not ours.doubts
    assert not ours.stripped_characters


def test_the_advice_for_an_unknown_class_works(tmp_path):
    settings = {"tokenizer_class": "XLNetTokenizer"}
    folder = write_folder(tmp_path, tokenizer_json=toy_definition("unigram"), tokenizer_config_json=settings)
    with pytest.raises(UsageError, match=r"XLNetTokenizer.*backend_tokenizer.*save\('fast.json'\)"):
        load(folder)
    theirs = auto(folder)
    theirs.backend_tokenizer.save(str(tmp_path / "fast.json"))
    assert ids_of(load(tmp_path / "fast.json"), TEXTS[1]) == theirs(TEXTS[1])["input_ids"]


def test_the_advice_for_a_sentencepiece_model_works(tmp_path):
    sentencepiece = pytest.importorskip("sentencepiece")
    folder = write_folder(tmp_path / "tok", config_json={"model_type": "xlm-roberta"})
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(toy_documents(50)), model_prefix=folder / "sentencepiece.bpe", vocab_size=60
    )
    with pytest.raises(UsageError, match=r"SentencePiece.*save_pretrained"):
        load(folder)
    auto(folder).save_pretrained(tmp_path / "saved")
    assert ids_of(load(tmp_path / "saved"), TEXTS[0]) == auto(folder)(TEXTS[0])["input_ids"]


def test_the_advice_for_a_class_of_another_kind_works(tmp_path):
    folder = write_folder(tmp_path, tokenizer_json=toy_definition("bpe"), config_json={"model_type": "bert"})
    with pytest.raises(UsageError, match='set "tokenizer_class": "PreTrainedTokenizerFast"'):
        load(folder)
    assert_same_ids(
        write_folder(folder, tokenizer_config_json={"tokenizer_class": "PreTrainedTokenizerFast"})
    )


@pytest.mark.parametrize("family", [*FAMILIES, "esm"])
def test_one_line_loads_a_datasets_tokenizer(tmp_path, family):
    if family == "esm":
        text, files = "MKT AAxL MKTAAL", {"vocab_txt": ESM_VOCAB}
    else:
        (text,) = toy_documents(1, sentences=(1, 1))
        files = {"tokenizer_json": toy_definition(family) | {"post_processor": None}}
    folder = write_folder(tmp_path / "tok", **files, tokenizer_config_json={"model_max_length": 128})
    shards = build_toy(tmp_path, [text], tokenizer=folder, mask_token="<new>", add_missing_tokens=True)

    tokenizer = transformers.AutoTokenizer.from_pretrained(shards, subfolder=read_manifest(shards).tokenizer)

    manifest = read_manifest(shards)
    assert tokenizer(text)["input_ids"] == next(sequences_of(shards)).ids
    assert (tokenizer.mask_token_id, tokenizer.pad_token_id) == (
        manifest.special_ids.mask,
        manifest.special_ids.pad,
    )
    assert (tokenizer.model_max_length, len(tokenizer)) == (128, manifest.vocab_size)


@pytest.mark.parametrize("model_type", ["bert", "roberta", "esm"])
def test_a_transformers_tokenizer_gives_the_shards_of_its_saved_folder(tmp_path, model_type):
    files = {"bert": {"vocab_txt": word_pieces()}, "roberta": bpe_files(), "esm": {"vocab_txt": ESM_VOCAB}}
    tokenizer = auto(
        write_folder(tmp_path / "tok", **files[model_type], config_json={"model_type": model_type})
    )
    tokenizer.add_tokens(["bako"])
    name = capture_tokenizer(tokenizer)
    tokenizer(TEXTS, truncation=True, max_length=4, padding=True)
    assert capture_tokenizer(tokenizer) == name
    tokenizer.save_pretrained(tmp_path / "saved")
    documents = ["bako MKT", *(["MKT AAL"] if model_type == "esm" else toy_documents(20))]
    from_object = build_toy(tmp_path, documents, tokenizer=capture_tokenizer(tokenizer))
    assert shard_bytes(from_object) == shard_bytes(
        build_toy(tmp_path, documents, tokenizer=tmp_path / "saved")
    )
    assert str(tmp_path / "tok") not in (from_object / "manifest.json").read_text()
