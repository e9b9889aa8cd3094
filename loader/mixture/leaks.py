"""Finds validation documents that another source trains on, from the manifests alone.

A manifest lists the lowest hashes of each split's documents. --validation-fraction holds out the lowest too, so two
builds of one corpus list the same documents, however large it is.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskmill.loader.mixture.sources import PlannedPhase, Source
from maskmill.schemas.manifest import SPLITS, Manifest, sampled_hashes
from maskmill.schemas.tally import SAMPLED_DOCUMENTS

_Hashes = NDArray[np.uint64]
_NAMED = 3


class _Leak(NamedTuple):
    documents: int
    is_exact: bool
    validated: Source
    trained: Source


def leak_warnings(sources: Sequence[Source], phases: Sequence[PlannedPhase]) -> list[str]:
    validated = [source for source in sources if _held_out(source.split.manifest)]
    trained = list({source.name: source for plan in phases for source in plan.sources}.values())
    if not validated or len(sources) == 1:
        return []
    suspects, leaks = _Suspects(trained), []
    for source in validated:
        found = [_leak(source, other) for other in suspects.of(source)]
        leaks += [leak for leak in sorted(found, key=lambda leak: -leak.documents)[:1] if leak.documents]
    named = [
        f"{'' if leak.is_exact else 'about '}{leak.documents:,} of the {_held_out(leak.validated.split.manifest):,} "
        f"validation documents of {leak.validated.name!r} are trained on in {leak.trained.name!r}"
        for leak in sorted(leaks, key=lambda leak: -leak.documents)[:_NAMED]
    ]
    more = f", and likewise for {len(leaks) - _NAMED:,} more sources" if len(leaks) > _NAMED else ""
    remedy = (
        "build sources that share text with the same --validation-fraction, or the same --validation-input"
    )
    return [f"{', and '.join(named)}{more}, so the validation loss is too low; {remedy}"] if leaks else []


class _Suspects:
    """One sorted list of all sources' samples, so that 2,000 sources need no 4 million comparisons."""

    def __init__(self, sources: list[Source]) -> None:
        # Of the sources that list a document, one that trains on it comes first, and then the smallest fraction.
        self._sources = sorted(
            sources, key=lambda source: source.split.manifest.config.validation_fraction or 1
        )
        samples = [_hashes(source.split.manifest, split) for split in SPLITS for source in self._sources]
        self._hashes, firsts = np.unique(np.concatenate(samples), return_index=True)
        self._owners = np.cumsum([len(sample) for sample in samples]).searchsorted(firsts, "right") % len(
            sources
        )
        by_fraction = sorted(sources, key=lambda source: -source.split.manifest.config.validation_fraction)
        self._by_opening = {source.split.manifest.samples: source for source in by_fraction}

    def of(self, source: Source) -> list[Source]:
        own, found = _hashes(source.split.manifest, "validation"), []
        if len(self._hashes):
            places = np.minimum(self._hashes.searchsorted(own), len(self._hashes) - 1)
            owners, counts = np.unique(self._owners[places[self._hashes[places] == own]], return_counts=True)
            found = [self._sources[owner] for owner in owners[np.argsort(-counts)[:_NAMED]]]
        twin = self._by_opening.get(source.split.manifest.samples)
        return [other for other in [*found, twin] if other and other is not source]


def _leak(validated: Source, trained: Source) -> _Leak:
    ours, theirs = validated.split.manifest, trained.split.manifest
    leak = functools.partial(_Leak, validated=validated, trained=trained)
    own, (training, validation) = _hashes(ours, "validation"), (_hashes(theirs, split) for split in SPLITS)
    fraction, other_fraction = ours.config.validation_fraction, theirs.config.validation_fraction
    # Of the documents that we hold out and they have, the share that they train on.
    share = max(0, 1 - other_fraction / fraction) if fraction else 0
    if not (len(own) and len(training)):  # an older dataset has no hashes, but shows how two documents begin
        is_same_corpus = bool(ours.samples) and ours.samples == theirs.samples
        return leak(round(_held_out(ours) * share * is_same_corpus), False)
    compared, found = own[own <= _reach(training)], int(np.isin(own, training).sum())
    if len(compared) == len(own) < SAMPLED_DOCUMENTS:
        return leak(found, True)
    if fraction and other_fraction:  # our sample may end where their training split starts
        compared = compared[compared <= _reach(validation)]
        shared = found + int(np.isin(compared, validation).sum())
        return leak(
            max(found, round(_held_out(ours) * share * min(1, shared / max(1, len(compared))))), False
        )
    return leak(round(_held_out(ours) * found / max(1, len(compared))), False)


def _hashes(manifest: Manifest, split: str) -> _Hashes:
    return np.frombuffer(sampled_hashes(manifest, split), ">u8").astype(np.uint64)


def _reach(sample: _Hashes) -> int:
    """The sample has all of its split's hashes up to this one."""
    return int(sample[-1]) if len(sample) >= SAMPLED_DOCUMENTS else 2**64 - 1


def _held_out(manifest: Manifest) -> int:
    return manifest.counts.get("validation", {}).get("documents", 0)
