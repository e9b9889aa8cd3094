"""What each tokenizer class of transformers 5.27 builds.

A class takes only the vocabulary, the merges and SentencePiece's character map from tokenizer.json. It makes the
other steps from tokenizer_config.json and its own defaults. A test compares each rule with the real class.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from maskmill.transforms.tokenize.tokenizer.definition import Definition, steps

Component: TypeAlias = dict[str, Any]
Settings: TypeAlias = dict[str, Any]


class Pipeline(NamedTuple):
    model: Component  # its options, without the vocabulary
    normalizer: list[Component]
    pre_tokenizer: list[Component]


class ClassRule(NamedTuple):
    kind: str  # of the model
    #: Gets the settings, with the special tokens by name, and the definition as the files have it.
    pipeline: Callable[[Settings, Definition], Pipeline]
    tokens: dict[str, str]  # the default special tokens, by role
    #: For one text and for a pair. `:1` is a token type. None keeps the template of tokenizer.json.
    template: tuple[str, str] | None


def _step(kind: str, **options: Any) -> Component:
    return {"type": kind, **options}


def _replace(content: str, **pattern: str) -> Component:
    return _step("Replace", pattern=pattern, content=content)


def _split(behavior: str, **pattern: str) -> Component:
    return _step("Split", pattern=pattern, behavior=behavior, invert=False)


def _bert_normalizer(
    *, lowercase: bool, strip_accents: bool | None, chinese: bool, clean: bool = True
) -> Component:
    options = {"handle_chinese_chars": chinese, "strip_accents": strip_accents, "lowercase": lowercase}
    return _step("BertNormalizer", clean_text=clean, **options)


def _byte_level(settings: Settings, *, use_regex: bool = True) -> Component:
    prefix = bool(settings.get("add_prefix_space"))
    return _step("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=use_regex)


def _metaspace(settings: Settings, otherwise: str = "never") -> Component:
    scheme = "always" if settings.get("add_prefix_space", True) else otherwise
    return _step("Metaspace", replacement="▁", prepend_scheme=scheme, split=True)


def _character_map(definition: Definition) -> list[Component]:
    return [step for step in steps(definition.get("normalizer")) if step["type"] == "Precompiled"][:1]


def _bpe(**options: Any) -> Component:
    unset = dict.fromkeys(("unk_token", "continuing_subword_prefix", "end_of_word_suffix"))
    return unset | dict.fromkeys(("fuse_unk", "byte_fallback", "ignore_merges"), False) | options


def _unigram(unk_id: int) -> Component:
    return {"unk_id": unk_id, "byte_fallback": False}


def _unk_id(settings: Settings, definition: Definition, default: int, *, any_score: bool = False) -> int:
    vocab, unknown = definition["model"]["vocab"], settings["unk_token"]
    return next(
        (i for i, (token, score) in enumerate(vocab) if token == unknown and (any_score or not score)),
        default,
    )


_WHITESPACE = _step("WhitespaceSplit")
_RIGHT_STRIP = _step("Strip", strip_left=False, strip_right=True)
_QUOTES = [_replace('"', String="``"), _replace('"', String="''")]
_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def _bert(settings: Settings, _: Definition, *, clean: bool = True) -> Pipeline:
    normalizer = _bert_normalizer(
        lowercase=settings.get("do_lower_case") is not False,
        strip_accents=settings.get("strip_accents"),
        chinese=settings.get("tokenize_chinese_chars", True),
        clean=clean,
    )
    model = {
        "unk_token": settings["unk_token"],
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    }
    return Pipeline(model, [normalizer], [_step("BertPreTokenizer")])


def _funnel(settings: Settings, definition: Definition) -> Pipeline:
    return _bert(settings, definition, clean=settings.get("clean_text", True))


def _esm(settings: Settings, definition: Definition) -> Pipeline:
    """Takes the longest token at each place. A run of other characters is one unknown token."""
    tokens = sorted(filter(None, definition["model"]["vocab"]), key=len, reverse=True)
    any_token = _split("Isolated", Regex="|".join(map(re.escape, tokens)))
    return Pipeline({"unk_token": settings["unk_token"]}, [], [_WHITESPACE, any_token])


def _gpt2(settings: Settings, _: Definition) -> Pipeline:
    return Pipeline(_bpe(), [], [_byte_level(settings)])


def _gpt_neox(settings: Settings, _: Definition) -> Pipeline:
    return Pipeline(_bpe(), [_step("NFC")], [_byte_level(settings)])


def _qwen2(settings: Settings, _: Definition) -> Pipeline:
    splitters = [_split("Isolated", Regex=_QWEN_WORDS), _byte_level(settings, use_regex=False)]
    return Pipeline(_bpe(), [_step("NFC")], splitters)


def _llama(settings: Settings, _: Definition) -> Pipeline:
    scheme = "always" if settings.get("legacy") else "first"
    scheme = "never" if settings.get("add_prefix_space") is False else scheme
    metaspace = _metaspace({}) | {"prepend_scheme": scheme, "split": False}
    return Pipeline(_bpe(fuse_unk=True, byte_fallback=True), [], [metaspace])


def _gemma(settings: Settings, _: Definition) -> Pipeline:
    model = _bpe(unk_token=settings["unk_token"], fuse_unk=True, byte_fallback=True)
    return Pipeline(model, [_replace("▁", String=" ")], [_split("MergedWithPrevious", String=" ")])


def _herbert(settings: Settings, _: Definition) -> Pipeline:
    model = _bpe(unk_token=settings["unk_token"], end_of_word_suffix="</w>")
    normalizer = _bert_normalizer(lowercase=False, strip_accents=False, chinese=True)
    return Pipeline(model, [normalizer], [_step("BertPreTokenizer")])


def _xlm_roberta(settings: Settings, definition: Definition, unk_id: int = 3) -> Pipeline:
    return Pipeline(_unigram(unk_id), _character_map(definition), [_WHITESPACE, _metaspace(settings)])


def _camembert(settings: Settings, definition: Definition) -> Pipeline:
    return _xlm_roberta(settings, definition, _unk_id(settings, definition, 0, any_score=True))


def _t5(_: Settings, definition: Definition) -> Pipeline:
    return _xlm_roberta({}, definition, 2)


def _folding(settings: Settings, definition: Definition, *, by_default: bool) -> list[Component]:
    accents = [] if settings.get("keep_accents", not by_default) else [_step("NFKD"), _step("StripAccents")]
    case = [_step("Lowercase")] if settings.get("do_lower_case", by_default) else []
    return [*accents, *case, *_character_map(definition)]


def _albert(settings: Settings, definition: Definition) -> Pipeline:
    normalizer = [*_QUOTES, *_folding(settings, definition, by_default=True)]
    return Pipeline(_unigram(1), normalizer, [_WHITESPACE, _metaspace(settings)])


def _rembert(settings: Settings, definition: Definition) -> Pipeline:
    normalizer = [*_QUOTES, _replace(" ", Regex=" {2,}"), *_folding(settings, definition, by_default=False)]
    return Pipeline(_unigram(2), normalizer, [_metaspace(settings)])


def _single_spacing(definition: Definition, space: str) -> list[Component]:
    if character_map := _character_map(definition):
        return [*character_map, _RIGHT_STRIP, _replace(space, Regex=" {2,}")]
    return [_replace(" ", Regex=r"\s{2,}|[\n\r\t]"), _step("NFC"), _RIGHT_STRIP]


def _barthez(settings: Settings, definition: Definition) -> Pipeline:
    return Pipeline(_unigram(3), _single_spacing(definition, "▁"), [_metaspace(settings)])


def _deberta_v2(settings: Settings, definition: Definition) -> Pipeline:
    case = [_step("Lowercase")] if settings.get("do_lower_case") else []
    punctuation = [_step("Punctuation", behavior="Isolated")] if settings.get("split_by_punct") else []
    return Pipeline(
        _unigram(_unk_id(settings, definition, settings.get("unk_id", 1))),
        [*case, *_single_spacing(definition, " ")],
        [*punctuation, _metaspace(settings, "first")],
    )


def _big_bird(settings: Settings, definition: Definition) -> Pipeline:
    normalizer = [_replace("", Regex=r" +\z"), _replace("▁", Regex=" {2,}")]
    return Pipeline(_unigram(_unk_id(settings, definition, 100)), normalizer, [_metaspace(settings)])


_BERT_TOKENS = {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"}
_ALBERT_TOKENS = _BERT_TOKENS | {"unk": "<unk>", "pad": "<pad>"}
_BRACKET_ENDS = {"bos": "[CLS]", "eos": "[SEP]"}
_ENDS = {"bos": "<s>", "eos": "</s>"}
_ANGLED = {"unk": "<unk>", "pad": "<pad>", "mask": "<mask>"}
_ROBERTA_TOKENS = _ENDS | _ANGLED | {"cls": "<s>", "sep": "</s>"}
_GPT2_TOKENS = dict.fromkeys(("bos", "eos", "unk"), "<|endoftext|>")

_BERT_TEMPLATE = ("cls A sep", "cls A sep B:1 sep:1")
_ROBERTA_TEMPLATE = ("cls A sep", "cls A sep sep B sep")
_XLM_TEMPLATE = ("bos A eos", "bos A eos eos B eos")

RULES = {
    "Albert": ClassRule("Unigram", _albert, _ALBERT_TOKENS | _BRACKET_ENDS, _BERT_TEMPLATE),
    "Barthez": ClassRule("Unigram", _barthez, _ROBERTA_TOKENS, None),
    "Bert": ClassRule("WordPiece", _bert, _BERT_TOKENS, _BERT_TEMPLATE),
    "BigBird": ClassRule("Unigram", _big_bird, _ALBERT_TOKENS | _ENDS, _BERT_TEMPLATE),
    "Camembert": ClassRule("Unigram", _camembert, _ROBERTA_TOKENS, _XLM_TEMPLATE),
    "ConvBert": ClassRule("WordPiece", _bert, _BERT_TOKENS, _BERT_TEMPLATE),
    "Deberta": ClassRule("BPE", _gpt2, _BERT_TOKENS | _BRACKET_ENDS, _ROBERTA_TEMPLATE),
    "DebertaV2": ClassRule("Unigram", _deberta_v2, _BERT_TOKENS | _BRACKET_ENDS, _BERT_TEMPLATE),
    "Esm": ClassRule(
        "WordLevel", _esm, _ANGLED | {"cls": "<cls>", "eos": "<eos>"}, ("cls A eos", "cls A eos B eos")
    ),
    "FNet": ClassRule("Unigram", _albert, _ALBERT_TOKENS | _BRACKET_ENDS, None),
    "Funnel": ClassRule(
        "WordPiece",
        _funnel,
        _ROBERTA_TOKENS | {"cls": "<cls>", "sep": "<sep>"},
        ("cls:2 A sep", "cls:2 A sep B:1 sep:1"),
    ),
    "Gemma": ClassRule("BPE", _gemma, _ANGLED | {"bos": "<bos>", "eos": "<eos>"}, None),
    "GPT2": ClassRule("BPE", _gpt2, _GPT2_TOKENS, None),
    "GPTNeoX": ClassRule("BPE", _gpt_neox, _GPT2_TOKENS | {"pad": "<|padding|>"}, ("A", "A B:1")),
    "Herbert": ClassRule("BPE", _herbert, _ANGLED | {"cls": "<s>", "sep": "</s>"}, _BERT_TEMPLATE),
    "Llama": ClassRule("BPE", _llama, _ENDS | {"unk": "<unk>"}, None),
    "Luke": ClassRule("BPE", _gpt2, _ROBERTA_TOKENS, _ROBERTA_TEMPLATE),
    "MPNet": ClassRule("WordPiece", _bert, _ROBERTA_TOKENS | {"unk": "[UNK]"}, _ROBERTA_TEMPLATE),
    "Qwen2": ClassRule("BPE", _qwen2, dict.fromkeys(("eos", "unk", "pad"), "<|endoftext|>"), None),
    "RemBert": ClassRule("Unigram", _rembert, _ALBERT_TOKENS | _BRACKET_ENDS, _BERT_TEMPLATE),
    "Roberta": ClassRule("BPE", _gpt2, _ROBERTA_TOKENS, _ROBERTA_TEMPLATE),
    "T5": ClassRule(
        "Unigram", _t5, {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"}, ("A eos", "A eos B eos")
    ),
    "XLMRoberta": ClassRule("Unigram", _xlm_roberta, _ROBERTA_TOKENS, _XLM_TEMPLATE),
}
