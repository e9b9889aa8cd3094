"""Moves batches to their device."""

import functools
from collections.abc import Callable

import torch

from maskmill.loader.models.form import Batch
from maskmill.schemas.errors import UsageError

InFlight = Callable[[], Batch]


class Transfer:
    """On CUDA, copies from pinned memory on a side stream. The host never waits for the device.

    We reuse no buffer ourselves. torch's allocators do, and safely: a pinned block only after the copy from
    it has ended, and a device block only after the user has dropped the tensor and `record_stream`'s stream
    has done the work queued until then.
    """

    def __init__(self, device: torch.device | str | int | None) -> None:
        try:
            self._device = torch.device("cpu" if device is None else device)
        except (RuntimeError, TypeError):
            raise UsageError(f"device can't be {device!r}; give one such as 'cpu' or 'cuda:0'") from None
        self._stream: torch.cuda.Stream | None = None
        if self._device.type == "cuda" and not torch.cuda.is_available():
            raise UsageError(f"torch finds no GPU for device={device!r}; leave it out, or check the driver")

    def prepare(self) -> None:
        """Call in the training thread: a bare "cuda" means that thread's current device."""
        if self._device.type == "cuda" and self._stream is None:  # made once: each stream has a memory pool
            if self._device.index is None:
                self._device = torch.device("cuda", torch.cuda.current_device())
            self._stream = torch.cuda.Stream(self._device)

    def start(self, on_host: Callable[[], Batch]) -> InFlight:
        """Call in the background thread, and call the result in the training thread for the batch."""
        if self._device.type == "cpu":  # converted at the last moment, the batch is in the CPU's cache at use
            return on_host
        if self._stream is None:
            return lambda: _each_tensor(on_host(), lambda tensor: tensor.to(self._device))
        torch.cuda.set_device(self._device)  # or pinning would open a context on GPU 0 from every rank
        with torch.cuda.stream(self._stream):
            batch = _each_tensor(on_host(), lambda cpu: cpu.pin_memory().to(self._device, non_blocking=True))
        return functools.partial(self._finish, batch, self._stream.record_event())

    def _finish(self, batch: Batch, copied: torch.cuda.Event) -> Batch:
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(copied)  # not `wait_stream`, which would wait for later batches too
        for tensor in filter(torch.is_tensor, batch.values()):
            tensor.record_stream(stream)
        return batch


def _each_tensor(batch: Batch, change: Callable[[torch.Tensor], torch.Tensor]) -> Batch:
    return {name: change(value) if torch.is_tensor(value) else value for name, value in batch.items()}
