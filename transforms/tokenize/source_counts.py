"""The counts of each value of --sources-by. They are arrays, as one batch can hold thousands of values."""

import dataclasses
import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from maskmill.schemas.errors import DataError
from maskmill.transforms.numeric.arrays import Int64s
from maskmill.transforms.tokenize.blocks import differs_from_previous

MOST_SOURCES = 10_000
_MOST_CHARACTERS = 2**24  # in all values together
#: Stands for the id and the start of a document, for a value whose documents were all dropped.
NO_SAMPLE = (2**64 - 1, "")


def source_number(value: str) -> int:
    """62 bits of a hash. Twice this number, plus 1 for validation, is a *group*."""
    return int.from_bytes(hashlib.sha256(value.encode(errors="surrogatepass")).digest()[:8]) >> 2


def check_values(values: Collection[str]) -> None:
    if len(values) > MOST_SOURCES or sum(map(len, values)) > _MOST_CHARACTERS:
        found = (
            f"{MOST_SOURCES:,} values"
            if len(values) > MOST_SOURCES
            else f"{_MOST_CHARACTERS:,} characters of values"
        )
        raise DataError(
            f"the field of --sources-by has over {found}, such as {max(values)[:40]!r}, which is the limit; "
            "is it an id or a text? Name a field such as the language, or keep some values with --where"
        )


@dataclasses.dataclass(frozen=True)
class SourceCounts:
    #: By value, the hash and the start of its document with the lowest id.
    samples: dict[str, tuple[int, str]] = dataclasses.field(default_factory=dict)
    #: By a count's name, an int64 array of [2, group]: the groups, and the sum for each.
    sums: dict[str, bytes] = dataclasses.field(default_factory=dict)

    def by_group(self) -> Mapping[int, Counter[str]]:
        counts = defaultdict[int, Counter[str]](Counter)
        for name, table in self.sums.items():
            for group, count in _opened(table).T.tolist():
                counts[group][name] = count
        return counts


def summed(groups: Int64s, amounts: Int64s) -> bytes:
    order = np.argsort(groups, kind="stable")
    firsts = np.flatnonzero(differs_from_previous([groups[order]]))
    return np.stack([groups[order[firsts]], np.add.reduceat(amounts[order], firsts)]).tobytes()


def sum_source_counts(parts: Iterable[SourceCounts]) -> SourceCounts:
    samples: dict[str, tuple[int, str]] = {}
    tables = defaultdict[str, list[Int64s]](list)
    for part in parts:
        lower = {
            value: samples[value]
            for value in samples.keys() & part.samples
            if samples[value] < part.samples[value]
        }
        samples |= part.samples | lower
        for name, table in part.sums.items():
            tables[name].append(_opened(table))
    check_values(samples)
    return SourceCounts(samples, {name: summed(*np.concatenate(own, axis=1)) for name, own in tables.items()})


def _opened(table: bytes) -> Int64s:
    return np.frombuffer(table, np.int64).reshape(2, -1)
