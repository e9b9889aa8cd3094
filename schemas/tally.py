"""The counts of a build: what went in, what came out and what was dropped."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from maskmill.schemas.config import Config
from maskmill.schemas.doubts import Doubt

#: Skipped records beyond this many are counted but not listed, so that the list fits one Beam element.
MAX_LISTED_RECORDS = 100_000
SAMPLES = 2
#: Followed by a version of `tokenizers`, counts the documents that it tokenized. A worker's may not be the submitter's.
TOKENIZED_WITH = "tokenized_with."
VALIDATION_FILES = "in.validation_files"
#: Counts the validation sequences that are mostly text which many training documents have.
COMMON_PASSAGES = "in.common_validation_sequences"
#: Followed by a name, a count that only serves to judge the build, and is not stored.
REVIEWED = "reviewed."
#: Followed by any other name, a count of the whole input in the manifest of one of its sources.
CORPUS = "corpus."
_OPENING_CHARACTERS = 100
_FILES_NAMED_IN_A_NOTE = 5
_REMARKS = ("notes", "doubts", "findings")


class BadRecord(NamedTuple):
    file: str
    place: str  # such as "line 12"
    cause: str


@dataclasses.dataclass
class Note:
    """How many files a remark applies to, and the first few of them by name."""

    count: int = 0
    files: list[str] = dataclasses.field(default_factory=list)
    size: int = 0  # their bytes, if the remark matters only where they are a real part of the corpus

    def __str__(self) -> str:
        more = self.count - len(self.files)
        return ", ".join(self.files) + (f" and {more:,} more" if more else "")


@dataclasses.dataclass
class Tally:
    """Counts are named "group.name", such as "in.documents" or "dropped.empty_texts".

    Tallies travel with the data, not as Beam metrics, so that a retried bundle counts once.
    """

    counts: Counter[str] = dataclasses.field(default_factory=Counter)
    notes: dict[str, Note] = dataclasses.field(default_factory=dict)
    bad_records: list[BadRecord] = dataclasses.field(default_factory=list)
    #: By the fields of a `Doubt`, a line for each. --allow has no say yet, so that a rerun can keep the tally.
    doubts: dict[str, Note] = dataclasses.field(default_factory=dict)
    #: What became of the doubts. These quote the corpus, so only the summary shows them.
    verdicts: list[str] = dataclasses.field(default_factory=list)
    #: Facts about files that are never shown, but compared once the whole corpus has been read.
    findings: dict[str, Note] = dataclasses.field(default_factory=dict)
    #: The start of the two documents with the lowest ids, each with its id.
    samples: list[tuple[int, str]] = dataclasses.field(default_factory=list)
    #: Of the documents with much unknown text, the lowest hash, a word that is unknown there, and a remedy.
    unknown_example: tuple[int, str, str] | None = None

    def note(self, remark: str, file: str) -> None:
        """Records a choice made for a file, such as "read as cp1252", for the summary."""
        _add_note(self.notes, remark, Note(1, [file]))

    def doubt(self, doubt: Doubt, file: str | None = None, size: int = 0) -> None:
        """With a `size`, the doubt stands only if such files are a real part of the corpus."""
        _add_note(self.doubts, "\n".join(doubt[:3]), Note(1, [file], size) if file else Note())

    def find(self, fact: str, file: str, size: int = 0) -> None:
        _add_note(self.findings, fact, Note(1, [file], size))

    def skip(self, record: BadRecord) -> None:
        self.counts["dropped.bad_records"] += 1
        if len(self.bad_records) < MAX_LISTED_RECORDS:
            self.bad_records.append(record)

    def add(self, other: "Tally") -> None:
        self.counts.update(other.counts)
        self.unknown_example = min(filter(None, [self.unknown_example, other.unknown_example]), default=None)
        self.samples = sorted({*self.samples, *other.samples})[:SAMPLES]
        for kind in _REMARKS:
            for remark, note in getattr(other, kind).items():
                _add_note(getattr(self, kind), remark, note)
        self.verdicts += other.verdicts
        self.bad_records += other.bad_records[: MAX_LISTED_RECORDS - len(self.bad_records)]

    def note_lines(self) -> list[str]:
        notes = sorted(self.notes.items())
        return [f"{remark}: {note}" if note.files else remark for remark, note in notes]

    def public_note_lines(self) -> list[str]:
        """For the manifest, which may be published: without the files' names."""
        notes = sorted(self.notes.items())
        return [f"{remark} ({note.count:,} in all)" if note.files else remark for remark, note in notes]

    def recorded_doubts(self) -> list[tuple[Doubt, Note]]:
        doubts = sorted(self.doubts.items())
        return [(Doubt._make([*key.split("\n"), str(note)]), note) for key, note in doubts]


def has_validation_input(counts: Counter[str]) -> bool:
    return bool(counts[VALIDATION_FILES] or counts[CORPUS + VALIDATION_FILES])


def holds_out(config: Config, counts: Counter[str]) -> bool:
    """Whether a build was asked for a validation split."""
    return bool(config.validation_fraction or config.validation_where) or has_validation_input(counts)


def opening(document: bytes) -> str:
    text = document[: 4 * _OPENING_CHARACTERS + 4].decode(errors="ignore")
    return text[:_OPENING_CHARACTERS] + "…" * (len(text) > _OPENING_CHARACTERS)


def _add_note(notes: dict[str, Note], remark: str, other: Note) -> None:
    note = notes.setdefault(remark, Note())
    note.count += other.count
    note.size += other.size
    note.files = sorted(note.files + other.files)[:_FILES_NAMED_IN_A_NOTE]


def sum_tallies(tallies: Iterable[Tally]) -> Tally:
    total = Tally()
    for tally in tallies:
        total.add(tally)
    return total
