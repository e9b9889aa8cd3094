"""Checks a build's counts, and describes each of its datasets."""

import dataclasses
import hashlib
import json
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from maskmill.schemas.config import Config, makes_pairs, packs_rows
from maskmill.schemas.doubts import refuse
from maskmill.schemas.errors import MaskmillError
from maskmill.schemas.manifest import SPLITS, Manifest, Shard, StoredFile, format_version_of
from maskmill.schemas.tally import CORPUS, REVIEWED, TOKENIZED_WITH, Tally, sum_tallies
from maskmill.transforms.review.corpus import token_notes
from maskmill.transforms.review.rows import counted_doubts, rate_notes
from maskmill.transforms.runtime.destination import Summary
from maskmill.transforms.shuffle.sources import SourceValue
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer, Vocabulary
from maskmill.transforms.tokenize.unknown_text import UNKNOWN_BYTES
from maskmill.transforms.write.writer import Written


class LostTokensError(MaskmillError):
    """The shards don't hold the tokens that were read."""


class FinishedShard(NamedTuple):
    written: Written
    source: SourceValue | None
    input_tally: Tally  # empty for all but one


def describe(
    finished: list[FinishedShard], tokenizer: Tokenizer, config: Config
) -> tuple[dict[str, Manifest], dict[str, bytes], Summary]:
    """The manifests by their folders in the output, the small files for each of these folders, and the summary."""
    corpus, vocabulary = sum_tallies(shard.input_tally for shard in finished), tokenizer.vocabulary
    total = sum_tallies([corpus, *(Tally(s.written.tally.counts) for s in finished)]).counts
    _check_counts(total, vocabulary, config)
    allowed = refuse(counted_doubts(total, config, vocabulary.frame), config.allow)
    counted = tuple(verdict[verdict.rindex("--allow") :] for verdict in allowed)  # these replace the foreseen
    verdicts = [*(verdict for verdict in corpus.verdicts if not verdict.endswith(counted)), *allowed]
    summary = Summary({}, dict(zip(corpus.public_note_lines(), corpus.note_lines(), strict=True)), verdicts)
    notes = [*tokenizer.notes, *summary.notes]
    versions = [name for name in sorted(+corpus.counts) if name.startswith(TOKENIZED_WITH)]
    counts = Counter(
        {n: count for n, count in corpus.counts.items() if not n.startswith((TOKENIZED_WITH, REVIEWED))}
    )
    folder, bad_records = f"tokenizer-{tokenizer.digest}", _bad_records(corpus)
    files = {
        f"{folder}/tokenizer.json": tokenizer.definition,
        f"{folder}/tokenizer_config.json": tokenizer.settings,
    }
    files |= bad_records
    listed = tuple(
        StoredFile(path=p, bytes=len(d), checksum=hashlib.sha256(d).hexdigest()) for p, d in files.items()
    )

    # Only unknown tokens and copies are counted by source.
    of_corpus = list(token_notes(counts - Counter({UNKNOWN_BYTES: counts[UNKNOWN_BYTES]})))

    def manifest_of(source: SourceValue | None, written: list[Written]) -> Manifest:
        read = dataclasses.replace(corpus, counts=counts)
        if source:
            read = sum_tallies(
                [source.tally, Tally(Counter({CORPUS + name: n for name, n in counts.items()}))]
            )
        tally = sum_tallies([read, *(result.tally for result in written)])
        _check_counts(tally.counts, vocabulary, config)
        shards = sorted(
            (part for result in written for part in result.parts),
            key=lambda shard: (SPLITS.index(shard.split), shard.number, shard.part),
        )
        made, asked = sum(shard.split == "train" for shard in shards), config.num_shards or 0
        shortfall = [f"the text fills only {made} of the {asked} shards asked for"] * (made < asked)
        facts = [*of_corpus, *token_notes(tally.counts)]
        facts += [*rate_notes(tally.counts, config, vocabulary.frame), *shortfall]
        summary.samples[source.folder if source else ""] = [text for _, text in tally.samples]
        return Manifest(
            format_version=format_version_of(config),
            fingerprint=_fingerprint(shards, vocabulary),
            config=_stored_config(config),
            vocab_size=vocabulary.size,
            vocabulary_hash=vocabulary.tokens_hash,
            tokenizers_version=", ".join(name.removeprefix(TOKENIZED_WITH) for name in versions) or None,
            special_ids=vocabulary.special_ids,
            frame=vocabulary.frame,
            tokenizer=folder,
            bad_records=next(iter(bad_records), None),
            counts=_grouped(tally.counts),
            source=source
            and {"field": str(config.sources_by), "value": source.value, "folder": source.folder},
            notes=tuple(dict.fromkeys([*notes, *facts])),
            files=listed,
            shards=tuple(shards),
        )

    by_folder = defaultdict[str, list[FinishedShard]](list)
    for shard in finished:
        by_folder[shard.source.folder if shard.source else ""].append(shard)
    manifests = {
        name: manifest_of(own[0].source, [s.written for s in own]) for name, own in sorted(by_folder.items())
    }
    return manifests, files, summary


def _stored_config(config: Config) -> Config:
    """Of a path that says where the user keeps things, only its last name is left."""
    paths = {name: getattr(config, name) or "" for name in ("tokenizer", "exclude", "exclude_overlap")}
    names: dict[str, Any] = {
        name: path.rstrip("/").rpartition("/")[2] or "."
        for name, path in paths.items()
        if path.startswith(("/", "~", "..")) or "://" in path
    }
    return dataclasses.replace(
        config, packing="best-fit" if packs_rows(config) else "none", sources_by=None, **names
    )


def _check_counts(counts: Counter[str], vocabulary: Vocabulary, config: Config) -> None:
    """Every token that was read must have reached a shard, or be counted as a duplicate."""
    arrived = sum(counts[f"{split}.text_tokens"] for split in SPLITS)
    framing = vocabulary.frame.size * sum(counts[f"{split}.sequences"] for split in SPLITS)
    stored = sum(counts[f"{split}.tokens"] for split in SPLITS) - framing
    expected = counts["in.tokens"] - counts["dropped.duplicate_tokens"]
    if not arrived or arrived != expected or (stored != expected and not makes_pairs(config)):
        raise LostTokensError(
            f"{expected:,} tokens were read, but {arrived:,} came out of the shuffle and {stored:,} were stored, "
            "so no manifest is written; if no step of your own dropped a shard, please report this as a bug; "
            "the same command now starts afresh"
        )


def _fingerprint(shards: list[Shard], vocabulary: Vocabulary) -> str:
    ids = vocabulary.special_ids
    described = [vocabulary.tokens_hash, ids.mask, ids.pad, [[s.split, s.values_hash] for s in shards]]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:32]


def _grouped(counts: Counter[str]) -> dict[str, dict[str, int]]:
    groups: dict[str, dict[str, int]] = {group: {} for group in ("in", "dropped", *SPLITS)}
    for key, count in sorted((+counts).items()):
        group, name = key.split(".", 1)
        groups.setdefault(group, {})[name] = count
    return groups


def _bad_records(tally: Tally) -> dict[str, bytes]:
    """The file that lists them, if there are any."""
    records = sorted(tally.bad_records, key=lambda record: (record.file, len(record.place), record.place))
    data = "".join(json.dumps(record._asdict()) + "\n" for record in records).encode()
    return {f"bad-records-{hashlib.sha256(data).hexdigest()[:16]}.jsonl": data} if records else {}
