"""Compares masked language models on the same text, in bits for each masked byte, whatever their tokenizers."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from maskmill.schemas.errors import DataError, UsageError
from maskmill.training.evaluation_stretches import MaskedPassage, Reader, Row, mask_passage

_RESAMPLES = 2000
#: With fewer, an interval over documents would be far too narrow, and of no width for one.
_FEWEST_DOCUMENTS = 10
_TOKENS_AT_ONCE = 2**12


class Candidate(NamedTuple):
    name: str
    model: Any
    tokenizer: Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class Result:
    """The figures are None where nothing was masked, and the intervals also for a single passage."""

    model: str
    set: str
    bits_per_byte: float | None = None
    low: float | None = None
    high: float | None = None
    difference: float | None = None  # from the first model; below 0 is better
    difference_low: float | None = None
    difference_high: float | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class SetCounts:
    documents: int
    stretches: int
    masked_bytes: int
    left_out: int  # stretches that some model can't spell


@dataclasses.dataclass(frozen=True, kw_only=True)
class Comparison:
    results: list[Result]  # by model, and then by set
    sets: dict[str, SetCounts]
    notes: list[str]


def load_candidate(name: str) -> Candidate:
    """`name` is a folder, or NAME[@REVISION] on the hub."""
    location, _, revision = (name, "", "") if os.path.exists(name) else name.partition("@")
    options = {"revision": revision or None, "trust_remote_code": False}
    try:
        with _quiet_transformers():
            model, report = transformers.AutoModelForMaskedLM.from_pretrained(
                location, dtype=torch.float32, output_loading_info=True, **options
            )
            tokenizer = transformers.AutoTokenizer.from_pretrained(location, **options)
    except Exception as error:  # of many kinds, from the hub, the files and the weights
        raise UsageError(
            f"{name} can't be loaded ({str(error).strip().splitlines()[0][:300]}); give the hub name or the "
            "folder of a masked language model and its tokenizer"
        ) from None
    if missing := sorted(report["missing_keys"]):
        raise UsageError(
            f"{name} has no weights for {missing[0]}, so it would predict at random; "
            "give a model that was saved with its masked language model head"
        )
    if model.config.is_encoder_decoder or getattr(model.config, "is_decoder", False):
        raise UsageError(f"{name} has a decoder; give an encoder, such as BERT or ModernBERT")
    if not hasattr(tokenizer, "backend_tokenizer") or tokenizer.mask_token_id is None:
        raise UsageError(
            f"{name} needs a tokenizer with a mask token and offsets; save a tokenizer.json with it"
        )
    # For a folder without its files, transformers makes a tokenizer of only special tokens.
    if not len(tokenizer.all_special_ids) < len(tokenizer) <= model.config.vocab_size:
        raise UsageError(
            f"{name} has a tokenizer of {len(tokenizer):,} tokens and a model of {model.config.vocab_size:,}; "
            "save the model's own tokenizer in its folder"
        )
    return Candidate(name, model.eval(), tokenizer)


def compare(
    candidates: Sequence[Candidate],
    sets: Mapping[str, Sequence[tuple[int, str]]],
    *,
    seed: int,
    advance: Callable[[int], object] = lambda _: None,
) -> Comparison:
    """A set is its passages, each after the number of its document. `advance` counts passages times models."""
    readers = [Reader(tokenizer, _most_tokens(model)) for _, model, tokenizer in candidates]
    masked = {
        name: [(document, list(mask_passage(text, readers, seed))) for document, text in passages]
        for name, passages in sets.items()
    }
    if not any(part.stretches for passages in masked.values() for _, parts in passages for part in parts):
        raise DataError(
            "there is no stretch of the text that all the models can spell; "
            "leave out those whose tokenizers lack its script"
        )
    bits = {name: np.zeros((len(candidates), len(passages))) for name, passages in masked.items()}
    for number, (model_name, model, tokenizer) in enumerate(candidates):
        model.to("cuda" if torch.cuda.is_available() else "cpu")
        for name, passages in masked.items():
            for place, (_, parts) in enumerate(passages):
                own = sum(bits_of(model, part.rows[number], tokenizer.mask_token_id) for part in parts)
                if not math.isfinite(own):
                    raise DataError(
                        f"{model_name} predicts {own}; if its training diverged, give an earlier checkpoint"
                    )
                bits[name][number, place] = own
                advance(1)
        model.to("cpu")

    notes, counts, results = list(_fairness_notes(candidates)), {}, {}
    for name, passages in masked.items():
        sizes = np.array([sum(part.masked_bytes for part in parts) for _, parts in passages])
        documents = [document for (document, _), size in zip(passages, sizes, strict=True) if size]
        counts[name] = own_counts = _counts(
            len(set(documents)), [part for _, parts in passages for part in parts]
        )
        if 0 < own_counts.documents < _FEWEST_DOCUMENTS:
            notes.append(
                f"{name} has under {_FEWEST_DOCUMENTS} documents, so its intervals resample passages"
                + f", of which {len(documents)} are too few to rely on" * (len(documents) < _FEWEST_DOCUMENTS)
            )
            documents = list(range(len(documents)))
        results[name] = _figures(bits[name][:, sizes > 0], sizes[sizes > 0], documents, seed)
    return Comparison(
        results=[
            Result(model=candidate.name, set=name, **results[name][number])
            for number, candidate in enumerate(candidates)
            for name in sets
        ],
        sets=counts,
        notes=notes,
    )


@torch.inference_mode()
def bits_of(model: Any, row: Row, mask_id: int) -> float:
    """The cost of a row's stretches. Round k shows the first k pieces of each, and predicts the next one."""
    ids, ranks = (torch.from_numpy(values).to(model.device) for values in row)
    rounds = torch.arange(int(ranks.max()) + 1, device=model.device)
    nats = 0.0
    for some in rounds.split(max(1, _TOKENS_AT_ONCE // len(ids))) if len(rounds) else ():
        inputs, is_next = torch.where(ranks >= some[:, None], mask_id, ids), ranks == some[:, None]
        logits = _logits_at(model, inputs, is_next)
        nats += float(
            torch.nn.functional.cross_entropy(logits, ids.expand_as(inputs)[is_next], reduction="sum")
        )
    return nats / math.log(2)


def _logits_at(model: Any, inputs: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """With a large vocabulary the output layer is most of the work, so it gets only these places."""
    with contextlib.ExitStack() as hooks:
        if isinstance(layer := model.get_output_embeddings(), torch.nn.Linear):
            hooks.enter_context(layer.register_forward_pre_hook(lambda _, hidden: hidden[0][places]))
        logits: torch.Tensor = model(input_ids=inputs).logits
    return (
        logits[places] if logits.ndim == 3 else logits
    )  # some models use the layer's weights without calling it


def _figures(
    bits: NDArray[Any], sizes: NDArray[Any], documents: list[int], seed: int
) -> list[dict[str, float]]:
    """`bits` is [model, passage]. All models get the same resamples, so their differences are paired."""
    if not documents:
        return [{} for _ in bits]
    numbers = np.unique(np.array(documents, np.uint64), return_inverse=True)[1]
    sums = np.stack([np.bincount(numbers, own) for own in (*bits, sizes)])  # [model and then bytes, document]
    draw, count = np.random.default_rng(seed), sums.shape[1]
    drawn = np.stack(
        [sums[:, draw.integers(count, size=count)].sum(axis=1) for _ in range(_RESAMPLES)], axis=1
    )
    scores, resampled = bits.sum(axis=1) / sizes.sum(), drawn[:-1] / drawn[-1]

    def interval(prefix: str, values: NDArray[Any]) -> dict[str, float]:
        low, high = np.quantile(values, [0.025, 0.975]).tolist()
        return {f"{prefix}low": low, f"{prefix}high": high} if count > 1 else {}

    figures = [
        {"bits_per_byte": float(s), **interval("", own)} for s, own in zip(scores, resampled, strict=True)
    ]
    for number in range(1, len(bits)):
        figures[number]["difference"] = float(scores[number] - scores[0])
        figures[number] |= interval("difference_", resampled[number] - resampled[0])
    return figures


def _counts(documents: int, passages: list[MaskedPassage]) -> SetCounts:
    return SetCounts(
        documents=documents,
        stretches=sum(len(passage.stretches) for passage in passages),
        masked_bytes=sum(passage.masked_bytes for passage in passages),
        left_out=sum(passage.left_out for passage in passages),
    )


def _most_tokens(model: Any) -> int:
    positions = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    pad = getattr(positions, "padding_idx", None)  # RoBERTa's positions start after it
    return (getattr(model.config, "max_position_embeddings", None) or 512) - (0 if pad is None else pad + 1)


def _fairness_notes(candidates: Sequence[Candidate]) -> Iterator[str]:
    for texts, mixture, easier in (
        (("A", "a"), "cased and uncased models", "case"),
        (("é", "e"), "models that keep and strip accents", "accents"),
    ):
        blind = [
            name
            for name, _, tokenizer in candidates
            if (normalizer := tokenizer.backend_tokenizer.normalizer)
            and len(set(map(normalizer.normalize_str, texts))) == 1
        ]
        if 0 < len(blind) < len(candidates):
            yield f"the table mixes {mixture}; not having to predict {easier} favours {', '.join(blind)}"


@contextlib.contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Its report lists the weights of other heads, which don't matter here."""
    logging = transformers.utils.logging
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()
