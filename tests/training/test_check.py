"""The models here have the default initialisation, at which a leak is faintest."""

import contextlib
import copy
import random
import warnings

import numpy as np
import pytest
import torch

from maskmill.loader import Collator, Loader, ShardDataset, check_model
from maskmill.schemas import Mixture, UsageError
from support.notes import noted
from support.synthetic import write_dataset
from support.tiny_models import (
    FAMILIES,
    tiny_config,
    tiny_model,
    transformers,
    use_stand_in_flash,
    use_uncompiled_flex,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("packed"), [4], max_seq_length=200).path


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("unpacked"), [4], max_seq_length=200, packing="none").path


def fresh_model(family="bert", attention="sdpa", **options):
    return tiny_model(family, attention, initializer_range=0.02, **options)


def with_changed_arguments(model, change):
    """Stands for a user's subclass or patch, which the config says nothing about."""

    def hook(_, args, batch):
        return args, (batch | change(batch) if "position_ids" in batch else batch)

    model.register_forward_pre_hook(hook, with_kwargs=True)
    return model


@devices
@pytest.mark.parametrize("family", [*FAMILIES, "mpnet"])
def test_the_keywords_serve_a_model_whose_dtype_is_not_its_configs(packed, family, device):
    model = fresh_model(family, "eager" if family == "mpnet" else "sdpa").to(device, torch.bfloat16)
    keywords = check_model(model, packed)
    assert keywords == {"model_config": model.config, "dtype": torch.bfloat16}
    assert model(**next(iter(Loader(packed, batch_size=2, device=device, **keywords)))).loss.isfinite()
    assert "attention_mask" in Collator(packed, **keywords)([ShardDataset(packed, passes=1)[0]])


@needs_gpu
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("precision", ["float32", "tf32", "float16"])
def test_rounding_on_a_gpu_is_not_taken_for_a_fault(packed, family, attention, precision, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", precision == "tf32")
    dtype = getattr(torch, precision, torch.float32)
    model = fresh_model(family, attention, hidden_size=256, num_attention_heads=4).to("cuda", dtype)
    assert check_model(model, packed)["dtype"] == dtype


@devices
def test_autocast_inside_the_model_is_not_taken_for_a_fault(packed, device):
    model = fresh_model().to(device)
    forward = torch.autocast(device, torch.bfloat16)(model.forward)
    model.forward = lambda **batch: {"logits": forward(**batch).logits.float()}  # as Accelerate prepares it
    assert check_model(model, packed)["dtype"] == torch.float32


def test_a_mixture_is_checked_on_its_packed_rows_and_must_fit_with_its_longest(mlm, unpacked):
    mixture = Mixture(sources={"long": unpacked, "packed": mlm.path})
    assert check_model(fresh_model(), mixture)["dtype"] == torch.float32
    with pytest.raises(UsageError, match="sees the other sequences"):
        check_model(with_changed_arguments(fresh_model(), LEAKS["no mask"]), mixture)
    with pytest.raises(UsageError, match="rows of 200 tokens"):
        check_model(fresh_model(max_position_embeddings=24), mixture)


@pytest.mark.parametrize("length", [8, 9, 24])
def test_short_rows_can_be_checked(tmp_path, length):
    model = fresh_model("modernbert")
    assert (
        check_model(model, write_dataset(tmp_path, [2], max_seq_length=length).path)["model_config"]
        is model.config
    )


def test_flash_attention_is_checked(packed, monkeypatch):
    model = fresh_model("modernbert")
    use_stand_in_flash(model, monkeypatch)
    with pytest.raises(UsageError, match=r"must be on CUDA.*move the model"):
        check_model(model, packed)
    assert check_model(model.to("cpu"), packed)["dtype"] == torch.float32  # as it will run: under autocast
    whole_rows = torch.tensor([0, 160, 320], dtype=torch.int32)
    with_changed_arguments(model, lambda _: {"cu_seq_lens_q": whole_rows, "cu_seq_lens_k": whole_rows})
    with pytest.raises(UsageError, match="sees the other sequences"):
        check_model(model, packed)


@devices
def test_flex_attention_passes_only_without_attention_dropout(packed, device, monkeypatch):
    warnings.filterwarnings("ignore", "flex_attention called without torch.compile")
    if device == "cpu":
        use_uncompiled_flex(monkeypatch)
    assert check_model(fresh_model("modernbert", "flex_attention").to(device), packed)
    with pytest.raises(UsageError, match="attention dropout"):
        check_model(fresh_model("modernbert", "flex_attention", attention_dropout=0.1).to(device), packed)


def opened(mask, where):
    return {"attention_mask": mask.masked_fill(where.to(mask.device), 0)}


DISTANCE = torch.arange(160)[:, None] - torch.arange(160)
LEAKS = {
    "no mask": lambda batch: {"attention_mask": torch.zeros_like(batch["attention_mask"])},
    "one token back": lambda batch: opened(batch["attention_mask"], DISTANCE == 1),
    "one token ahead": lambda batch: opened(batch["attention_mask"], DISTANCE == -1),
    "first token sees all": lambda batch: opened(batch["attention_mask"], torch.arange(160)[:, None] == 0),
}


@devices
@dtypes
@pytest.mark.parametrize("leak", LEAKS)
def test_no_leak_passes(packed, leak, dtype, device):
    model = with_changed_arguments(fresh_model().to(device, dtype), LEAKS[leak])
    with pytest.raises(UsageError, match=r"sees the other sequences.*--packing none"):
        check_model(model, packed)


def test_a_leak_in_training_mode_alone_is_found(packed):
    model = fresh_model()
    with_changed_arguments(model, lambda batch: LEAKS["no mask"](batch) if model.training else {})
    with pytest.raises(UsageError, match="sees the other sequences"):
        check_model(model, packed)


@devices
@dtypes
def test_wrong_positions_are_found(packed, dtype, device):
    model = with_changed_arguments(fresh_model("roberta").to(device, dtype), lambda _: {"position_ids": None})
    with pytest.raises(UsageError, match="other outputs in a row than alone"):
        check_model(model, packed)


def test_a_lost_sliding_window_is_found(packed):
    model = with_changed_arguments(
        fresh_model("modernbert"), lambda batch: {"attention_mask": batch["attention_mask"]["full_attention"]}
    )
    with pytest.raises(UsageError, match="other outputs in a row than alone"):
        check_model(model, packed)


def test_a_model_that_is_not_repeatable_is_not_called_leaky(packed):
    model, noise = fresh_model(), torch.Generator()
    model.cls.register_forward_hook(lambda _, __, logits: logits + torch.rand((), generator=noise))
    with pytest.raises(UsageError, match="different outputs for the same batch"):
        check_model(model, packed)


def test_deberta_needs_unpacked_rows(packed, unpacked, nsp):
    model = fresh_model("deberta-v2", "eager")
    with pytest.raises(UsageError, match="--packing none"):
        check_model(model, packed)
    for path in (unpacked, nsp.path):
        assert model(**next(iter(Loader(path, batch_size=2, **check_model(model, path))))).loss.isfinite()


def test_seeing_the_padding_of_unpacked_rows_is_only_noted(unpacked):
    with noted("sees its padding"):
        assert check_model(fresh_model("convbert", "eager", embedding_size=32), unpacked)


@pytest.mark.parametrize("name", ["BertModel", "BertForPreTraining"])
def test_other_heads_can_be_checked(packed, nsp, name):
    model = getattr(transformers, name)(tiny_config("bert"))
    assert check_model(model, packed) == check_model(model, nsp.path)


def test_what_cannot_be_checked_is_refused(packed):
    causal = with_changed_arguments(
        fresh_model(),
        lambda batch: {"attention_mask": batch["attention_mask"].masked_fill(DISTANCE < 0, -1e30)},
    )
    broken = fresh_model()
    broken.cls.predictions.bias.data[7] = torch.nan
    for model, complaint in [
        (causal, "bidirectional"),
        (broken, "NaN"),
        (with_changed_arguments(fresh_model(), lambda batch: batch["absent"]), "KeyError: 'absent'"),
        (transformers.ElectraForPreTraining(tiny_config("electra")), "AutoModelForMaskedLM"),
        (torch.nn.Linear(1, 1), "give a Hugging Face model"),
        (tiny_config("bert"), "give a Hugging Face model"),
    ]:
        with pytest.raises(UsageError, match=complaint):
            check_model(model, packed)


def state_of(model):
    tensors = [*model.parameters(), *model.buffers(), *(weight.grad for weight in model.parameters())]
    tensors += [torch.get_rng_state(), *torch.cuda.get_rng_state_all()]
    return (
        [None if tensor is None else tensor.tolist() for tensor in tensors],
        [(module, module.training, len(module._forward_hooks)) for module in model.modules()],
        copy.deepcopy(vars(model.config)),
        random.getstate(),
        np.random.get_state()[1].tolist(),
    )


@devices
@pytest.mark.parametrize("leaks", [False, True])
def test_the_model_is_left_as_it_was_found(packed, leaks, device):
    model = fresh_model().to(device).train()
    model.bert.embeddings.eval()
    model(
        **next(iter(Loader(packed, batch_size=2, device=device, model_config=model.config)))
    ).loss.backward()
    model.register_buffer("calls", torch.zeros((), device=device))

    def with_side_effects(batch):
        model.calls += 1
        model.config.was_called = random.random() + np.random.rand(1000).sum()
        model.late_layer = torch.nn.Identity()
        return LEAKS["no mask"](batch) if leaks else {}

    with_changed_arguments(model, with_side_effects)
    before = state_of(model)
    with pytest.raises(UsageError, match="sees the other") if leaks else contextlib.nullcontext():
        check_model(model, packed)
    assert state_of(model) == before
