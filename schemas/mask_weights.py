"""`mask_weights`: how likely each word or token is to be chosen for prediction, beside 1 for the rest."""

import functools
import json
import numbers
import os
from collections import Counter
from collections.abc import Mapping
from typing import Any, NoReturn

from maskmill.schemas.errors import UsageError

_EXAMPLE = '{"[URL]": 0, "insulin": 3}'
_HIGHEST = 1e30  # the product of a span's ten weights must fit a float


class _FrozenWeights(dict[str, float]):
    """A dict, so that it goes into the manifest as one, but fit for a frozen `Config`."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(len(self))  # the loader hashes it for each row, and few are ever compared

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._json,)

    @functools.cached_property
    def _json(self) -> str:
        return json.dumps(self)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("mask_weights can't be changed; use dataclasses.replace(config, mask_weights=...)")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


@functools.lru_cache(maxsize=4)  # each shard brings the weights along
def _unpickled(text: str) -> _FrozenWeights:
    return _FrozenWeights(json.loads(text))


def checked_weights(value: Any) -> Mapping[str, float] | None:
    """A mapping, or the JSON file at a path, as a hashable mapping in order of word. None if it is empty."""
    if isinstance(value, _FrozenWeights):
        return value
    source = "--mask-weights"
    if isinstance(value, str | os.PathLike):
        source, value = os.fspath(value), _read(value)
    if not isinstance(value, Mapping):
        raise UsageError(f"{source} is not a mapping of words to weights; give one such as {_EXAMPLE}")
    for word, weight in value.items():
        if not isinstance(word, str) or not word:
            raise UsageError(f"{source}: {word!r} is not a word; give words or tokens, as in {_EXAMPLE}")
        is_number = isinstance(weight, numbers.Real) and not isinstance(weight, bool)
        if not (is_number and 0 <= weight <= _HIGHEST):
            raise UsageError(
                f"{source}: the weight of {word!r} can't be {weight!r:.40}; give a number from 0 to {_HIGHEST}"
            )
    return _FrozenWeights({str(word): abs(float(value[word])) for word in sorted(value)}) or None


def _read(path: str | os.PathLike[str]) -> Any:
    from maskmill.schemas import storage  # late, so that `maskmill --help` needs no PyArrow

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [word for word, count in Counter(word for word, _ in pairs).items() if count > 1]:
            raise UsageError(f"{path} has {repeated[0]!r} more than once; keep one of its weights")
        return dict(pairs)

    try:  # `json` detects UTF-16 and a byte order mark
        return json.loads(storage.read_bytes(storage.absolute(path)), object_pairs_hook=without_repeats)
    except UsageError:
        raise
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(
            f"--mask-weights: {path} can't be read ({error}); give a UTF-8 JSON file such as {_EXAMPLE}"
        ) from None
