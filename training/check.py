"""Tests on the user's own model that the sequences of a packed row stay apart (docs/attention.md)."""

import contextlib
import os
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from maskmill.loader.mixture.sources import manifests_of
from maskmill.loader.models.families import UNPACKED_REMEDY
from maskmill.loader.models.form import Form, form_for
from maskmill.loader.reading.row_views import Array
from maskmill.schemas.config import packs_rows
from maskmill.schemas.errors import UsageError
from maskmill.schemas.errors.notes import note
from maskmill.schemas.manifest import Manifest
from maskmill.schemas.mixture import Mixture
from maskmill.training.head import Head
from maskmill.training.known_tokens import check_same_tokens

#: Longer than a block of flex attention, yet short enough for a large model on a CPU.
_ROW_LENGTH = 160


def check_model(
    model: Any, path: Mixture | str | os.PathLike[str], *, check_vocabulary: bool = True
) -> dict[str, Any]:
    """Runs packed rows, and their sequences alone, through a Hugging Face model.

    Call it when the model has the device, dtype and attention implementation that it will be trained with,
    and under the same autocast. Flash attention takes no float32, so there the default is bfloat16 autocast.
    It leaves the model and the random number generators as it found them. A pretrained model must also know the
    dataset's tokens, unless `check_vocabulary` is False.

        loader = Loader("shards", device="cuda", **check_model(model, "shards"))

    Returns:
        The keywords for `Loader` or `Collator`: `model_config`, and the `dtype` that the weights have now.

    Raises:
        UsageError: The model can't be trained correctly on the dataset or mixture. The message has the remedy.
    """
    keywords = keywords_for(model)
    folders, manifests = manifests_of(path)
    form = form_for(manifests, **keywords)
    if check_vocabulary:
        check_same_tokens(model, folders[0], manifests[0])
    probe(model, manifests, form)
    return keywords


def keywords_for(model: Any) -> dict[str, Any]:
    if not isinstance(model, torch.nn.Module) or getattr(model, "config", None) is None:
        raise UsageError(
            f"a {type(model).__name__} can't be checked; give a Hugging Face model, before any DDP wrapper"
        )
    return {"model_config": model.config, "dtype": _first_weight(model).dtype}


def probe(model: Any, manifests: Sequence[Manifest], form: Form, *, for_trainer: bool = False) -> bool:
    """`check_model` with the batches of this form.

    `for_trainer` also refuses any loss but the cross-entropy, and returns whether the head can be narrowed.
    """
    # The hardest rows stand for all of a mixture's: packed ones, and then the longest.
    manifest = max(manifests, key=lambda m: (packs_rows(m.config), m.config.max_seq_length))
    window = form.model and form.model.window
    length = min(manifest.config.max_seq_length, max(_ROW_LENGTH, 2 * (window or 0)))
    device = _first_weight(model).device
    with _state_restored(model), torch.no_grad(), contextlib.ExitStack() as precision:
        if lacks_half_precision(model, form):
            precision.enter_context(torch.autocast(device.type, torch.bfloat16))
        rows = _Probe(model, manifest, form, device, length)
        fault = rows.first_fault()
        if for_trainer:
            rows.check_loss()
        narrows = for_trainer and rows.can_narrow()
    if fault and packs_rows(manifest.config):
        raise UsageError(f"{fault}; {UNPACKED_REMEDY}")
    if fault:  # No document can leak into another here, and models such as ConvBERT see padding by design.
        note(f"{fault}; training still works, as each row has one sequence")
    return narrows


def lacks_half_precision(model: Any, form: Form) -> bool:
    """Whether flash attention would be given float32 now."""
    weight = _first_weight(model)
    is_cast = weight.dtype != torch.float32 or torch.is_autocast_enabled(weight.device.type)
    return form.mask_kind == "flash" and not is_cast


def _first_weight(model: torch.nn.Module) -> torch.Tensor:
    return next(weight for weight in model.parameters() if weight.is_floating_point())


class _Probe:
    """Two rows of random tokens: one with three sequences (unpacked: one) and padding, and one that is full."""

    def __init__(self, model: Any, manifest: Manifest, form: Form, device: torch.device, length: int) -> None:
        self._model, self._form, self._device = model, form, device
        self._packed = packs_rows(manifest.config)
        self._is_decoder = form.model is not None and form.model.is_decoder
        self._name = type(model).__name__
        lengths = [length // 4, length // 2, length // 8] if self._packed else [length * 7 // 8]
        starts = np.cumsum([0, *lengths]).tolist()
        #: Each sequence's place in the rows.
        self._places = [(0, slice(start, start + size)) for start, size in zip(starts, lengths, strict=False)]
        self._places.append((1, slice(0, length)))

        special = manifest.special_ids
        ordinary = np.setdiff1d(np.arange(manifest.vocab_size), special.all)
        tokens, self._other_tokens = np.random.default_rng(0).choice(ordinary, (2, 2, length))
        self._tokens = np.full_like(tokens, special.pad)
        self._sequence_ids, self._position_ids = np.zeros((2, 2, length), np.int64)
        for row, span in self._places:
            sequence = tokens[row, span]
            if special.cls is not None and special.sep is not None and len(sequence) > 2:
                sequence[[0, -1]] = special.cls, special.sep
            self._tokens[row, span] = sequence
            self._sequence_ids[row, span] = self._sequence_ids[row].max() + 1
            self._position_ids[row, span] = np.arange(len(sequence))

    def first_fault(self) -> str | None:
        self._model.eval()
        with _linear_dtypes(self._model) as dtypes:
            outputs = self._run_rows(self._tokens)
        self._check_is_bidirectional(outputs)
        fault = self._leak(outputs) or self._mismatch(outputs, dtypes)
        if fault or not self._packed:
            return fault
        self._model.train()  # which may choose other attention kernels
        return self._leak(self._run_rows(self._tokens))

    def check_loss(self) -> None:
        """A pair's label or an added term would be lost without a word under a loss function of ours."""
        self._model.eval()
        batch = self._batch(self._tokens)
        with _linear_dtypes(self._model) as dtypes:
            result = self._model(**batch)
        if isinstance(result, Mapping) and "loss" in result and "logits" in result:
            logits, labels = result["logits"], batch["labels"]
            if self._is_decoder:
                logits, labels = logits[:, :-1], labels[:, 1:]
            expected = cross_entropy(logits.flatten(0, -2).float(), labels.flatten())
            tolerance = max(1e-4, 2 * _rounding_error(dtypes, self._device))
            if torch.isclose(result["loss"].float(), expected, rtol=tolerance):
                return
        raise UsageError(
            f"this {self._name} doesn't return `logits` with their cross-entropy as its `loss`, so its loss can't "
            "be made right; load it with AutoModelForMaskedLM, or train it in a loop over Loader"
        )

    def can_narrow(self) -> bool:
        """Not if the head has no module of its own for the last projection, or needs whole rows after it."""
        batch, head = self._batch(self._tokens), Head(narrows=True, is_decoder=self._is_decoder)
        batch["predicted_positions"] = torch.arange(1, self._tokens.size, 3, device=self._device)
        try:
            with _linear_dtypes(self._model) as dtypes, head.attached_to(self._model):
                whole, narrow = (head.run(self._model, batch, whole=whole)[1] for whole in (True, False))
        except torch.OutOfMemoryError:
            raise
        except Exception:
            return False
        tolerance = _rounding_error(dtypes, self._device) ** 0.5
        return narrow.shape == whole.shape and bool((narrow - whole).norm() <= tolerance * whole.norm())

    def _check_is_bidirectional(self, outputs: torch.Tensor) -> None:
        """The control for `_leak`: changed tokens must show where attention is meant to reach."""
        tokens, middle = self._tokens.copy(), self._tokens.shape[1] // 2
        tokens[1, middle:] = self._other_tokens[1, middle:]
        if torch.equal(self._run_rows(tokens)[1, :middle], outputs[1, :middle]):
            raise UsageError(
                f"in this {self._name}, no token's output depends on the tokens after it, so it can't be "
                "checked; give a bidirectional encoder or, if layers start at zero, check after a few updates"
            )

    def _leak(self, outputs: torch.Tensor) -> str | None:
        """Keeps every second sequence and replaces all other tokens, padding included.

        The shapes stay the same, and so does the rounding. The kept sequences' outputs must therefore not
        change by one bit: there is no tolerance in which a faint leak could hide.
        """
        for kept in (self._places[::2], self._places[1::2]):
            tokens = self._other_tokens.copy()
            for place in kept:
                tokens[place] = self._tokens[place]
            changed = self._run_rows(tokens)
            if all(torch.equal(changed[place], outputs[place]) for place in kept):
                continue
            if not torch.equal(self._run_rows(self._tokens), outputs):
                return (
                    f"this {self._name} gives different outputs for the same batch, which could hide a leak"
                )
            seen = "the other sequences or the padding in its row" if self._packed else "its padding"
            return f"in this {self._name}, a sequence sees {seen}"
        return None

    def _mismatch(self, outputs: torch.Tensor, dtypes: set[torch.dtype]) -> str | None:
        """Finds what is wrong without being a leak, such as positions or a sliding window."""
        tolerance = 2 * _rounding_error({outputs.dtype, *dtypes}, self._device) ** 0.5
        # Errors are measured against what varies between tokens, so that a large output bias hides nothing.
        spread = (outputs[1].float() - outputs[1].float().mean(0)).norm(dim=-1).median()
        for place in self._places:
            error = float(
                (outputs[place] - self._run_alone(self._tokens[place])).norm(dim=-1).median() / spread
            )
            if not error <= tolerance:
                return (
                    f"this {self._name} gives a sequence other outputs in a row than alone (they differ by "
                    f"{error:.2%}, and rounding explains {tolerance:.2%})"
                )
        return None

    def _run_alone(self, sequence: Array) -> torch.Tensor:
        tokens = torch.from_numpy(sequence[None]).to(self._device)
        with _state_restored(self._model):
            if self._form.mask_kind in ("flash", "flex"):
                # An independent reference, and a quick one: flex would be compiled for each length.
                self._model.config._attn_implementation = "sdpa"
            return self._run({"input_ids": tokens, "attention_mask": torch.ones_like(tokens)})[0].float()

    def _run_rows(self, tokens: Array) -> torch.Tensor:
        batch = self._batch(tokens)
        del batch["labels"]  # with them, some models give logits for the labelled tokens only
        return self._run(batch)

    def _batch(self, tokens: Array) -> dict[str, Any]:
        arrays = {
            "input_ids": tokens,
            "labels": tokens,
            "position_ids": self._position_ids,
            "sequence_ids": self._sequence_ids,
            "token_type_ids": np.zeros_like(tokens),
            "next_sentence_label": np.zeros(2),
        }
        batch = self._form.on_host(arrays)
        batch.pop("predicted_positions", None)
        moved = {
            key: value.to(self._device) if torch.is_tensor(value) else value for key, value in batch.items()
        }
        return self._form.on_device(moved)

    def _run(self, batch: dict[str, Any]) -> torch.Tensor:
        """[rows, length, features]: the logits, or the hidden states of a model without a head."""
        remedy = f"fix that error or {UNPACKED_REMEDY}" if self._packed else "fix that error"
        if self._form.mask_kind == "flash" and self._device.type == "cpu":
            remedy = "flash attention needs a GPU, so move the model there first"
        try:
            with _random_state_restored(self._model):  # so every run has the same dropout
                result = self._model(**batch)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
            raise UsageError(
                f"this {self._name} fails on a batch of {', '.join(batch)} ({cause}); {remedy}"
            ) from error
        if isinstance(result, Mapping):
            result = tuple(result.values())
        for output in result if isinstance(result, tuple | list) else [result]:
            if isinstance(output, torch.Tensor) and output.ndim == 3:
                if not output.isfinite().all():
                    raise UsageError(
                        f"this {self._name} gives NaN or infinite outputs; check its weights, or use "
                        "bfloat16 or float32"
                    )
                return output
        raise UsageError(
            f"this {self._name} gives no logits for each token; load it with AutoModelForMaskedLM"
        )


def _rounding_error(dtypes: set[torch.dtype], device: torch.device) -> float:
    """The relative error of the least precise arithmetic in use."""
    needs_16_bits = torch.full((256, 256), 1 + 2**-16, dtype=torch.float32, device=device)
    product = needs_16_bits @ torch.eye(256, dtype=torch.float32, device=device)
    if not torch.equal(product.float(), needs_16_bits):
        dtypes = dtypes | {torch.float16}  # TF32 is on, and has the precision of float16
    return max(torch.finfo(dtype).eps for dtype in {torch.float32, *dtypes})


@contextlib.contextmanager
def _linear_dtypes(model: torch.nn.Module) -> Iterator[set[torch.dtype]]:
    """Collects the dtypes that linear layers compute in. Under autocast, weights and logits don't tell."""
    dtypes: set[torch.dtype] = set()
    with contextlib.ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, torch.nn.Linear):
                hooks.enter_context(
                    module.register_forward_hook(lambda _, __, output: dtypes.add(output.dtype))
                )
        yield dtypes


@contextlib.contextmanager
def _state_restored(model: Any) -> Iterator[None]:
    """Undoes changes of mode, and what `forward` changes: BigBird, for one, swaps layers on short input."""
    owners = [vars(owner) for owner in (model.config, *model.modules())]
    # A module keeps its layers and buffers in dicts of their own.
    tables = [*owners, *(value for owner in owners for value in owner.values() if isinstance(value, dict))]
    saved_tables = [(table, dict(table)) for table in tables]
    saved_buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    try:
        yield
    finally:
        for table, entries in saved_tables:
            table.clear()
            table.update(entries)
        for buffer, values in saved_buffers:
            if not torch.equal(buffer, values):
                buffer.detach().copy_(values)


@contextlib.contextmanager
def _random_state_restored(model: torch.nn.Module) -> Iterator[None]:
    accelerators = {weight.device for weight in model.parameters() if weight.device.type != "cpu"}
    device_type = next((device.type for device in accelerators), "cpu")
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(list(accelerators), device_type=device_type):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
