"""Small tokenizers of the three families and a seeded corpus, for tests that need neither hub nor ../shared."""

import json
import random
import string

FAMILIES = ("wordpiece", "bpe", "unigram")
SYLLABLES = [consonant + vowel for consonant in "bdklmnrst" for vowel in "aeiou"]
_CHARACTERS = string.ascii_lowercase + string.digits + string.punctuation + "中文字日本語。กขคน"
_ROBERTA_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def toy_documents(count, *, seed=0, sentences=(1, 12), words=(3, 14)):
    """Distinct documents with one sentence a line. A word is one to four syllables, so as many tokens."""
    rng = random.Random(seed)

    def sentence():
        lengths = rng.choices([1, 2, 3, 4], [6, 3, 2, 1], k=rng.randint(*words))
        return " ".join("".join(rng.choices(SYLLABLES, k=length)) for length in lengths).capitalize() + "."

    documents = {}
    while len(documents) < count:
        documents["\n".join(sentence() for _ in range(rng.randint(*sentences)))] = None
    return list(documents)


def write_jsonl(path, documents):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
    return path


def write_tokenizer(folder, family="wordpiece", **changes):
    """Writes a tokenizer.json, with top-level keys replaced by `changes`, and returns its path as a string."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{family}.json"
    path.write_text(json.dumps(toy_definition(family) | changes))
    return str(path)


def toy_definition(family):
    return {"version": "1.0"} | {"wordpiece": _wordpiece, "bpe": _bpe, "unigram": _unigram}[family]()


def added(content, token_id, **switches):
    off = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": token_id, "content": content, **off, "special": True} | switches


def _wordpiece():
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    pieces = [*_CHARACTERS, *SYLLABLES]
    tokens = [*specials, *pieces, *(f"##{piece}" for piece in pieces)]
    switches = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
    return {
        "added_tokens": [added(token, i) for i, token in enumerate(specials)],
        "normalizer": {"type": "BertNormalizer", **switches},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {token: i for i, token in enumerate(tokens)},
        },
    }


def _roberta_parts():
    framing = {"cls": ["<s>", 0], "sep": ["</s>", 2], "trim_offsets": True, "add_prefix_space": False}
    return {
        "added_tokens": [added(token, i) for i, token in enumerate(_ROBERTA_SPECIALS)],
        "post_processor": {"type": "RobertaProcessing", **framing},
    }


def _bpe():
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    alphabet = [*map(chr, printable), *(chr(0x100 + i) for i in range(256 - len(printable)))]
    merges = [*map(list, SYLLABLES), *(["Ġ", syllable] for syllable in SYLLABLES), ["Ċ", "Ċ"], ["Ġ", "Ġ"]]
    tokens = [*_ROBERTA_SPECIALS, *alphabet, *map("".join, merges)]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    return _roberta_parts() | {
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {token: i for i, token in enumerate(tokens)}, "merges": merges},
    }


def _unigram():
    pieces = ["▁", *_CHARACTERS, *string.ascii_uppercase, *SYLLABLES, *(f"▁{s}" for s in SYLLABLES)]
    vocab = [[token, 0.0] for token in _ROBERTA_SPECIALS] + [[p, -5 - i / 1000] for i, p in enumerate(pieces)]
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    return _roberta_parts() | {
        "normalizer": {"type": "NFKC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, metaspace]},
        "decoder": metaspace,
        "model": {"type": "Unigram", "unk_id": 3, "vocab": vocab},
    }
