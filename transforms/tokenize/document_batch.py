"""The documents that are being tokenized together, and their counts: in all, and by source."""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError
from maskmill.schemas.tally import SAMPLES, opening
from maskmill.transforms.numeric.arrays import Bools, Int64s, UInt64s, lengths_of
from maskmill.transforms.read import TextKind
from maskmill.transforms.tokenize.blocks import differs_from_previous
from maskmill.transforms.tokenize.census import Census
from maskmill.transforms.tokenize.filters import identities_of
from maskmill.transforms.tokenize.source_counts import NO_SAMPLE, check_values, source_number, summed


def _labels(documents: list[bytes], name: str, option: str) -> list[Any]:
    try:
        return list(map(operator.attrgetter(name), documents))
    except AttributeError:
        raise DataError(f"{option} needs records; give ReadDocuments that option, or leave it out") from None


def _held_out(documents: list[bytes], hashes: UInt64s, config: Config) -> Bools:
    """A fraction goes by a hash alone, so nothing else moves a document and a larger one gives a superset."""
    if config.validation_where:
        return np.array(_labels(documents, "is_held_out", "--validation-where"), np.bool_)
    if config.validation_by:
        groups = [
            group.encode(errors="surrogatepass") for group in _labels(documents, "group", "--validation-by")
        ]
        hashes = np.where(lengths_of(groups) > 0, identities_of(groups)[:, 1], hashes)  # no value is no group
    return hashes < np.uint64(config.validation_fraction * 2**64)


class DocumentBatch:
    def __init__(
        self, documents: list[bytes], kind: TextKind, config: Config, numbers: dict[str, int]
    ) -> None:
        """`numbers` has the source of each value that the worker has seen, and gets the new ones."""
        self.documents: list[Any] = documents
        self.identities, self.census = identities_of(documents), Census()
        self.in_validation: Bools = _held_out(documents, self.identities[:, 1], config) | kind.is_validation
        self.sources = np.zeros(len(documents), np.int64)
        self._config, self._has_sources = config, bool(config.sources_by)
        if self._has_sources:
            values = _labels(documents, "value", "--sources-by")
            self.census.sources.samples.update(dict.fromkeys(values, NO_SAMPLE))
            if new := self.census.sources.samples.keys() - numbers.keys():
                check_values([*numbers, *new])
                numbers.update({value: source_number(value) for value in new})
            self.sources = np.fromiter(map(numbers.__getitem__, values), np.int64, len(values))

    def count(self, name: str, amounts: NDArray[Any]) -> None:
        """Takes a number or a truth value for each document."""
        self.census.tally.counts[name] += int(amounts.sum())
        self.count_by_source(name, amounts)

    def count_by_source(self, name: str, amounts: NDArray[Any]) -> None:
        if self._has_sources and len(places := np.flatnonzero(amounts)):
            groups = self.sources[places] * 2 + self.in_validation[places]
            self.census.sources.sums[name] = summed(groups, amounts[places].astype(np.int64))

    def drop(self, reasons: list[tuple[str, Bools]]) -> Bools:
        """Returns which documents are kept. Each other one is counted under its first reason."""
        keep = np.ones(len(self.documents), np.bool_)
        for reason, unwanted in reasons:
            self.count(f"dropped.{reason}", keep & unwanted)
            keep &= ~unwanted
        if not keep.all():
            self.documents = list(itertools.compress(self.documents, keep.tolist()))
            self.identities, self.sources = self.identities[keep], self.sources[keep]
            self.in_validation = self.in_validation[keep]
        return keep

    def drop_by_length(self, tokens: Int64s) -> Bools:
        """Applies --min-tokens and --max-tokens, given each document's count."""
        least, most = self._config.min_tokens or 0, self._config.max_tokens or 2**62
        return self.drop([("too_short", tokens < least), ("too_long", tokens > most)])

    def take_samples(self, text_of: Callable[[bytes], bytes]) -> None:
        hashes, documents = self.identities[:, 0], self.documents
        lowest = np.unique(hashes, return_index=True)[1][:SAMPLES].tolist()
        self.census.tally.samples = [
            (int(hashes[place]), opening(text_of(documents[place]))) for place in lowest
        ]
        if self._has_sources:
            order = np.lexsort([hashes, self.sources])
            places = order[differs_from_previous([self.sources[order]])]
            for place, own in zip(places.tolist(), hashes[places].tolist(), strict=True):
                self.census.sources.samples[documents[place].value] = own, opening(text_of(documents[place]))
