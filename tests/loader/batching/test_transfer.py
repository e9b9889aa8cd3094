import contextlib
import threading
import types

import pytest
import torch

from maskmill.loader import mask_tokens
from maskmill.schemas import UsageError
from support.plain import Loader
from support.synthetic import rows_of

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("attention", ["sdpa", "flex", "flash"])
def test_masks_are_built_on_the_device_without_reading_it(mlm, attention):
    """A meta tensor has no values, so whatever would wait for a GPU fails here."""
    batch = next(iter(Loader(mlm.path, device="meta", attention=attention, predicted_positions=True)))
    if attention == "flex":
        batch["attention_mask"] = batch["attention_mask"].kv_indices
    assert {value.device.type for value in batch.values() if not isinstance(value, int)} == {"meta"}


def test_a_missing_gpu_is_a_clear_error(mlm, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UsageError, match="finds no GPU"):
        Loader(mlm.path, device="cuda")


def test_the_stream_protocol_is_kept_on_a_stand_in_for_cuda(mlm, monkeypatch):
    """Each tensor carries its history. This checks the order of our calls, and nothing of CUDA itself."""
    expected, thread = rows_of(*Loader(mlm.path)), threading.local()
    gpu, unrecorded, main = torch.device("cuda", 3), [], types.SimpleNamespace()

    def noted(tensor, step):
        tensor.history = [*getattr(tensor, "history", []), step]
        return tensor

    def copy(tensor, device, non_blocking):
        unrecorded.append(tensor)
        return noted(tensor, ("copy", device, non_blocking, thread.stream))

    def record_event():
        event, unrecorded[:] = list(unrecorded), []
        return event

    @contextlib.contextmanager
    def on(stream):
        thread.stream = stream
        yield
        del thread.stream

    side = types.SimpleNamespace(record_event=record_event)
    main.wait_event = lambda event: [noted(tensor, "waited for") for tensor in event]
    stand_ins = {
        "cuda.is_available": lambda: True,
        "cuda.current_device": lambda: 3 if threading.current_thread() is threading.main_thread() else 0,
        "cuda.set_device": lambda device: setattr(thread, "device", device),
        "cuda.Stream": {gpu: side}.get,
        "cuda.stream": on,
        "cuda.current_stream": {gpu: main}.get,
        "Tensor.pin_memory": lambda tensor: noted(tensor, ("pin", thread.device)),
        "Tensor.to": copy,
        "Tensor.record_stream": lambda tensor, stream: noted(tensor, ("used on", stream)),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(f"torch.{name}", stand_in)
    batches = []
    for batch in Loader(mlm.path, device="cuda"):
        batches.append(batch)
        for tensor in batch.values():
            assert tensor.history == [
                ("pin", gpu),
                ("copy", gpu, True, side),
                "waited for",
                ("used on", main),
            ]
    assert rows_of(*batches) == expected


@needs_gpu
def test_cuda_batches_stay_intact_while_the_gpu_lags_behind(mlm):
    copies = []
    for batch in Loader(mlm.path, batch_size=4, device="cuda"):
        torch.cuda._sleep(20_000_000)  # the batch is dropped long before the GPU reads it
        copies.append({name: tensor.clone() for name, tensor in batch.items()})
    held = list(Loader(mlm.path, batch_size=4, device="cuda"))
    assert rows_of(*copies) == rows_of(*held) == rows_of(*Loader(mlm.path, batch_size=4))


@needs_gpu
@pytest.mark.parametrize("attention", ["sdpa", "flex", "flash"])
def test_a_cuda_step_never_synchronises(mlm, attention):
    loader = Loader(mlm.path, device="cuda", attention=attention, predicted_positions=True)
    torch.cuda.set_sync_debug_mode("error")
    try:
        batches = list(loader)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert [batch["input_ids"].device.type for batch in batches] == ["cuda"] * 6


@needs_gpu
@pytest.mark.parametrize("generator_device", ["cpu", "cuda"])
def test_mask_tokens_works_on_cuda(generator_device):
    tokens, generator = (
        torch.arange(5, 10_005, device="cuda"),
        torch.Generator(generator_device).manual_seed(0),
    )
    seen, labels = mask_tokens(tokens, 4, 10_005, special_ids=range(5), generator=generator)
    assert torch.equal(torch.where(labels == -100, seen, labels), tokens)
    assert 1300 < (labels != -100).sum() < 1700
