import dataclasses
import json
import pickle
import sys

import pytest
import tokenizers

from maskmill.schemas import Config, UsageError
from maskmill.schemas.manifest import Frame
from maskmill.schemas.tokenizer_object import capture_tokenizer
from support.building import build_toy
from support.decoded import library_ids, manifest_of, sequences_of, shard_bytes
from support.tokenizer_folders import ESM_VOCAB, bpe_files, ids_of, load, tokens_of, word_pieces, write_folder
from support.toy import SYLLABLES, added, toy_definition, toy_documents, write_tokenizer


def write_vocab(path, extra=(), line_end="\n"):
    path.write_bytes(line_end.join([*toy_definition("wordpiece")["model"]["vocab"], *extra, ""]).encode())
    return str(path)


def without_mask_spelling(folder):
    path = folder / "tokenizer.json"
    path.write_text(json.dumps(toy_definition("wordpiece")).replace("[MASK]", "[HIDDEN]"))
    return path


@pytest.mark.parametrize(
    ("family", "objective", "frame"),
    [
        ("wordpiece", "mlm", Frame(before=(2,), between=(), after=(3,), type_0_between=None)),
        ("wordpiece", "nsp", Frame(before=(2,), between=(3,), after=(3,), type_0_between=1)),
        ("bpe", "nsp", Frame(before=(0,), between=(2, 2), after=(2,), type_0_between=None)),
    ],
)
def test_the_frame_is_the_tokenizers_template(tmp_path, family, objective, frame):
    assert load(write_tokenizer(tmp_path, family), objective=objective).vocabulary.frame == frame


def test_a_listed_template_is_followed(tmp_path):
    def pieces(*names):
        kinds = {"A": "Sequence", "B": "Sequence"}
        return [{kinds.get(name, "SpecialToken"): {"id": name, "type_id": kind}} for name, kind in names]

    template = {
        "type": "TemplateProcessing",
        "single": pieces(("A", 0), ("[SEP]", 0)),
        "pair": pieces(("A", 0), ("[SEP]", 0), ("[CLS]", 1), ("B", 1), ("[SEP]", 1)),
        "special_tokens": {n: {"id": n, "ids": [i], "tokens": [n]} for n, i in (("[CLS]", 2), ("[SEP]", 3))},
    }
    vocabulary = load(write_tokenizer(tmp_path, post_processor=template), objective="sop").vocabulary
    assert vocabulary.frame == Frame(before=(), between=(3, 2), after=(3,), type_0_between=1)
    assert vocabulary.special_ids.cls is None


def test_a_tokenizer_without_a_template_gets_berts(tmp_path):
    tokenizer = load(write_tokenizer(tmp_path, post_processor=None))
    assert tokens_of(tokenizer, "ba") == ["[CLS]", "ba", "[SEP]"]
    assert (
        "starts with [CLS] and ends with [SEP], which the tokenizer itself would not add"
        in tokenizer.notes[0]
    )
    assert not load(write_tokenizer(tmp_path)).notes


def test_a_missing_mask_token_is_an_error_that_the_option_or_the_settings_fix(tmp_path):
    path = without_mask_spelling(tmp_path)
    with pytest.raises(UsageError, match=r"no mask token.*--mask-token"):
        load(path)
    assert load(path, mask_token="[HIDDEN]").vocabulary.special_ids.mask == 4
    (tmp_path / "tokenizer_config.json").write_text('{"mask_token": {"content": "[HIDDEN]"}}')
    assert load(tmp_path).vocabulary.special_ids.mask == 4


def test_an_ordinary_token_named_as_the_mask_never_comes_from_text(tmp_path):
    dataset = build_toy(
        tmp_path, toy_documents(50), mask_token="ba", allow=["special-tokens", "unknown-tokens"]
    )
    mask = manifest_of(dataset)["special_ids"]["mask"]
    assert mask == toy_definition("wordpiece")["model"]["vocab"]["ba"]
    assert not any(mask in sequence.ids for sequence in sequences_of(dataset))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask_token": "[NOPE]"}, "is not in"),
        ({"mask_token": "[SEP]"}, "must differ"),
        ({"mask_token": "[UNK]"}, "must differ"),
    ],
)
def test_an_impossible_special_token_is_refused(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        load(write_tokenizer(tmp_path), **options)


@pytest.mark.parametrize("content", ["", "{", "[1]", '{"model": 3}', '{"a": "[UNK]"}'])
def test_a_file_that_is_no_tokenizer_is_named(tmp_path, content):
    (tmp_path / "odd.json").write_text(content)
    with pytest.raises(UsageError, match=r"odd\.json"):
        load(tmp_path / "odd.json")


def test_a_missing_path_or_an_empty_folder_is_named(tmp_path):
    with pytest.raises(UsageError, match="does not exist"):
        load(tmp_path / "absent")
    with pytest.raises(UsageError, match=r"has no tokenizer\.json"):
        load(tmp_path)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_vocab_txt_gives_the_dataset_of_its_tokenizer_json(tmp_path, line_end):
    documents = toy_documents(30)
    from_vocab = build_toy(tmp_path, documents, tokenizer=write_vocab(tmp_path / "v.txt", line_end=line_end))
    from_json = build_toy(tmp_path, documents)
    assert shard_bytes(from_vocab) == shard_bytes(from_json)
    assert manifest_of(from_vocab)["fingerprint"] == manifest_of(from_json)["fingerprint"]


@pytest.mark.parametrize(("option", "lowercases"), [(None, False), (True, True), (False, False)])
def test_a_cased_vocabulary_keeps_case_unless_told(tmp_path, option, lowercases):
    tokenizer = load(write_vocab(tmp_path / "v.txt", map(str.title, SYLLABLES)), do_lower_case=option)
    upper, lower = library_ids(json.loads(tokenizer.definition), ["Ba", "ba"])
    assert (upper == lower) == lowercases


def test_word_masking_is_refused_where_tokens_do_not_show_words(tmp_path):
    model = {
        "type": "BPE",
        "vocab": {t: i for i, t in enumerate(["<s>", "<pad>", "</s>", "<unk>", "<mask>", "a"])},
    }
    path = write_tokenizer(
        tmp_path, "bpe", model=model | {"merges": []}, pre_tokenizer={"type": "Whitespace"}
    )
    assert load(path).notes
    with pytest.raises(UsageError, match="--masking token"):
        load(path, masking="word")


@pytest.mark.parametrize("names", [["Ba"], ["Ba", "NASA", "[URL]"]])
def test_a_few_capitalised_words_leave_a_vocabulary_uncased(tmp_path, names):
    assert tokens_of(load(write_vocab(tmp_path / "v.txt", names)), "Ko")[1:-1] == ["ko"]


def test_a_cased_vocabulary_in_another_alphabet_stays_cased(tmp_path):
    vocab = [*word_pieces()[:5], "да", "Да", "нет", "Нет"]
    folder = write_folder(tmp_path, vocab_txt=vocab, config_json={"model_type": "bert"})
    assert tokens_of(load(folder), "Да")[1:-1] == ["Да"]


def test_the_settings_count_without_transformers_and_options_come_first(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": False, "model_max_length": 77}
    folder = write_folder(
        tmp_path,
        tokenizer_json=toy_definition("wordpiece"),
        tokenizer_config_json=settings,
        added_tokens_json={"bako": len(word_pieces())},
    )
    for path in (folder, folder / "tokenizer.json"):
        assert tokens_of(load(path), "Di bako")[1:-1] == ["[UNK]", "bako"]
    assert "takes the normalizer from BertTokenizer" in load(folder).notes[0]
    assert json.loads(load(folder).settings)["model_max_length"] == 77
    assert tokens_of(load(folder, do_lower_case=True), "Dí")[1:-1] == ["di"]
    assert tokens_of(load(folder, do_lower_case=True, strip_accents=False), "Di dí")[1:-1] == ["di", "[UNK]"]
    assert tokens_of(load(folder, strip_accents=True), "Di dí")[1:-1] == ["[UNK]", "di"]


def test_a_class_that_lowercases_a_cased_tokenizer_json_gets_a_refusal_whose_advice_works(tmp_path):
    definition = toy_definition("wordpiece")
    definition["normalizer"]["lowercase"] = False
    folder = write_folder(tmp_path, tokenizer_json=definition, config_json={"model_type": "bert"})
    assert 'set "do_lower_case": false' in load(folder).doubts[0].remedy
    assert load(folder, do_lower_case=True).doubts == ()
    fixed = load(write_folder(folder, tokenizer_config_json={"do_lower_case": False}))
    assert (fixed.doubts, fixed.definition) == ((), (folder / "tokenizer.json").read_bytes())


@pytest.mark.parametrize("option", ["do_lower_case", "strip_accents"])
def test_options_for_berts_normalizer_are_refused_where_they_would_do_nothing(tmp_path, option):
    path = write_tokenizer(tmp_path, "bpe")
    with pytest.raises(UsageError, match="true contradicts"):
        load(path, **{option: True})
    assert load(path, **{option: False}) == load(path)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"config_json": {"model_type": "bert", "tokenizer_class": "BertJapaneseTokenizer"}},
            "BertJapaneseTokenizer",
        ),
        ({"tokenizer_config_json": {"word_tokenizer_type": "mecab"}}, "BertJapaneseTokenizer"),
        ({"tokenizer_config_json": {"tokenizer_class": "OurOwnTokenizer"}}, "OurOwnTokenizer"),
        ({"tokenizer_config_json": {"do_lower_case": "false"}}, "true or false, without quotes"),
        ({"config_json": {"model_type": "roformer"}}, "class of roformer models"),
        (
            {"tokenizer_config_json": {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}},
            "code of its own",
        ),
        ({"config_json": {"model_type": "roberta"}}, "vocabulary that RobertaTokenizer reads"),
        ({"config_json": []}, r"config\.json\) does not hold a JSON object"),
        ({"added_tokens_json": {"bako": 1000}}, "'bako' the id 1000, but `tokenizers` would give it 253"),
    ],
)
def test_a_vocab_txt_that_would_get_other_ids_than_the_models_is_refused(tmp_path, files, message):
    with pytest.raises(UsageError, match=message):
        load(write_folder(tmp_path, vocab_txt=word_pieces(), **files))


def test_the_advice_for_added_tokens_with_wrong_ids_works(tmp_path):
    size = len(word_pieces())
    folder = write_folder(tmp_path, vocab_txt=word_pieces("ba"), added_tokens_json={"bako": size + 1})
    with pytest.raises(UsageError, match="remove any repeated line"):
        load(folder)
    write_folder(folder, vocab_txt=word_pieces(), added_tokens_json={"bako": size})
    assert ids_of(load(folder), "bako") == [2, size, 3]


def test_vocab_json_and_merges_txt_give_the_ids_of_their_tokenizer_json(tmp_path):
    folder = write_folder(tmp_path / "tok", **bpe_files())
    for name in ("vocab.json", "merges.txt"):
        (tmp_path / f"mine-{name}").write_bytes((folder / name).read_bytes().replace(b"\n", b"\r\n"))
    expected = load(write_tokenizer(tmp_path, "bpe"))
    for path in (folder, folder / "vocab.json", tmp_path / "mine-vocab.json"):
        assert load(path).vocabulary == expected.vocabulary
        assert ids_of(load(path), "Bako  di é\n\n") == ids_of(expected, "Bako  di é\n\n")


@pytest.mark.parametrize(
    ("merges", "message"),
    [
        (None, "no merges.txt"),
        (["b a</w>"], "not byte-level"),
        (["▁ b"], "not byte-level"),
        (["b a 7"], "not two"),
    ],
)
def test_merges_that_are_missing_or_of_another_kind_are_refused(tmp_path, merges, message):
    files = {"vocab_json": bpe_files()["vocab_json"]} | ({"merges_txt": merges} if merges else {})
    with pytest.raises(UsageError, match=message):
        load(write_folder(tmp_path, **files))


def test_a_protein_vocabulary_gives_a_token_for_each_residue(tmp_path):
    dataset = build_toy(
        tmp_path,
        ["MKxyT\nAAA<mask>"],
        tokenizer=write_folder(tmp_path / "tok", vocab_txt=ESM_VOCAB),
        allow="unknown-tokens",
    )
    tokens = [ESM_VOCAB[i] for i in next(sequences_of(dataset)).ids]
    assert tokens == ["<cls>", "M", "K", "<unk>", "T", "AA", "A", "<unk>", "<eos>"]


def test_the_advice_for_a_template_that_shards_cannot_store_works(tmp_path):
    text = {"Sequence": {"id": "A", "type_id": 0}}
    single = [{"SpecialToken": {"id": "[CLS]", "type_id": 0}}, text, text]
    template = {"type": "TemplateProcessing", "single": single, "special_tokens": {"[CLS]": {"ids": [2]}}}
    with pytest.raises(UsageError, match="set its post_processor to null"):
        load(write_tokenizer(tmp_path, post_processor=template))
    assert load(write_tokenizer(tmp_path, post_processor=None)).vocabulary.frame.size == 2


def decoder_tokenizer(folder):
    path = folder / "decoder.json"
    definition = json.dumps(toy_definition("bpe") | {"post_processor": None})
    for number, name in enumerate(["<s>", "<pad>", "</s>", "<mask>"]):
        definition = definition.replace(name, f"<|{number}|>")
    path.write_text(definition)
    return path


def test_all_missing_tokens_are_reported_at_once(tmp_path):
    with pytest.raises(UsageError) as refusal:
        load(decoder_tokenizer(tmp_path), sep_token="[END]", keep_tokens=["[URL]"])
    for part in (
        "no mask token",
        "no pad token",
        "no cls token",
        "[END] is not",
        "[URL] is not",
        "--add-missing-tokens",
    ):
        assert part in str(refusal.value)


def test_missing_tokens_are_added_after_the_vocabulary(tmp_path):
    path, size = decoder_tokenizer(tmp_path), len(toy_definition("bpe")["model"]["vocab"])
    options = {
        "mask_token": "<M>",
        "cls_token": "<|0|>",
        "keep_tokens": ["[URL]"],
        "add_missing_tokens": True,
    }
    dataset = build_toy(tmp_path, ["ba[URL]<M>"], tokenizer=path, **options)
    manifest = manifest_of(dataset)
    assert [manifest["special_ids"][role] for role in ("mask", "pad", "cls", "sep")] == [
        size,
        size + 1,
        0,
        size + 2,
    ]
    ba, literal = library_ids(path, ["ba", "<M>"])
    assert next(sequences_of(dataset)).ids == [0, *ba, size + 3, *literal, size + 2]
    assert (
        f"added <M>, [PAD], [SEP], [URL] to the vocabulary, whose size is now {size + 4};"
        in manifest["notes"][-2]
    )
    assert manifest["vocab_size"] == size + 4


def test_a_token_that_only_the_settings_name_is_added_only_if_the_build_uses_it(tmp_path):
    folder = write_folder(
        tmp_path, tokenizer_json=toy_definition("wordpiece"), tokenizer_config_json={"bos_token": "<b>"}
    )
    assert (load(folder).vocabulary.size, load(folder).doubts) == (len(word_pieces()), ())
    write_folder(folder, tokenizer_config_json={"bos_token": "<b>", "mask_token": "<m>"})
    assert load(folder).vocabulary.special_ids.mask == len(word_pieces()) + 1
    assert "added <b>, <m> to the vocabulary" in load(folder).notes[-1]


@pytest.mark.parametrize("token", ["[MASK]", "[PAD]", "[CLS]", "[SEP]", "[UNK]"])
def test_the_tokens_that_give_a_row_its_structure_cannot_be_kept(tmp_path, token):
    with pytest.raises(UsageError, match="can't keep"):
        load(write_tokenizer(tmp_path), keep_tokens=[token])


def test_a_tokenizers_object_travels_in_the_config_under_a_short_name(tmp_path):
    definition = toy_definition("wordpiece")
    definition["added_tokens"].append(added("bako", len(word_pieces()), special=False))
    path = write_tokenizer(tmp_path / "tok", **definition)
    config = Config(tokenizer=capture_tokenizer(tokenizers.Tokenizer.from_file(path)))
    assert config == Config(tokenizer=capture_tokenizer(tokenizers.Tokenizer.from_file(path)))
    copied = pickle.loads(pickle.dumps(dataclasses.replace(config, seed=1)))
    documents = ["bako", *toy_documents(20)]
    dataset = build_toy(tmp_path, documents, tokenizer=copied.tokenizer)
    assert shard_bytes(dataset) == shard_bytes(build_toy(tmp_path, documents, tokenizer=path))
    assert manifest_of(dataset)["config"]["tokenizer"] == config.tokenizer
    assert config.tokenizer.startswith("Tokenizer object ")
