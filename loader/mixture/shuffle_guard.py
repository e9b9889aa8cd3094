"""Notices a sampler that shuffles a mixture, which would mix its phases."""

import collections
from collections.abc import Sequence
from itertools import pairwise

from maskmill.schemas.errors import UsageError

_REMEDY = (
    "shuffling a MixtureDataset would mix its phases; use shuffle=False or, for Trainer, MaskedLMTrainer"
)
_REMEMBERED, _MOST_JUMPS_BACK = 16, 3


def check_rises_evenly(indexes: Sequence[int], length: int) -> None:
    """In order, a rank's batch does. Samplers fill their last batch from the start again."""
    if len({(after - before) % length for before, after in pairwise(indexes)}) > 1:
        raise UsageError(_REMEDY)


class ShuffleGuard:
    """Follows requests, as one or two rows show nothing by themselves.

    A reader in order jumps back only to start again or to resume, and so to few places. One that shuffles
    jumps back every second time, and always to another place.
    """

    def __init__(self) -> None:
        self._latest: collections.deque[tuple[int, ...]] = collections.deque(maxlen=_REMEMBERED)

    def see(self, *position: int) -> None:
        self._latest.append(position)
        if len({after for before, after in pairwise(self._latest) if after < before}) > _MOST_JUMPS_BACK:
            self._latest.clear()
            raise UsageError(_REMEDY)
