"""Reasons to think that a result would be wrong. Each stops the command, unless `--allow` names it."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from maskmill.schemas.errors import DataError

#: What each name of --allow accepts (docs/refusals.md). A doubt that an option can settle has no name.
ALLOWABLE = {
    "test-files": "training on files that are named as a validation or test split",
    "repeated-files": "reading files of one name in two formats",
    "mixed-formats": "reading a folder or an archive that holds several formats",
    "side-files": "reading files that seem to be about the corpus",
    "skipped-files": "skipping files that may be part of the corpus",
    "partial-data": "reading a folder into which the hub converted only the start of a dataset",
    "table-files": "reading the files of a Delta, Hudi or Iceberg table, with any deleted rows",
    "joined-lists": "joining a list of words, or a file's only list, into one document",
    "unused-options": "giving an option that has no effect",
    "special-tokens": "reading special tokens and end markers in the corpus as ordinary text",
    "unknown-tokens": "losing over 10% of the text to the unknown token",
    "stripped-marks": "stripping accents and marks that the vocabulary holds",
    "tokenizer-settings": "using a cached tokenizer whose settings the hub didn't deliver",
    "mixed-tokenizers": "tokenizing with several versions of the tokenizers library",
    "empty-validation": "asking for a validation split that comes out empty",
    "near-copies": "not looking for near copies of a validation split that is too large for that",
    "mask-rate": "predicting fewer tokens than --masked-lm-prob asks for",
    "truncation": "cutting off over 25% of the text to fit it into pairs",
    "skewed-labels": "labelling over 70% of the pairs 1",
}


class Doubt(NamedTuple):
    problem: str
    remedy: str
    allow: str = ""  # a name in `ALLOWABLE`
    files: str = ""

    @property
    def fact(self) -> str:
        return f"{self.problem} ({self.files})" if self.files else self.problem

    def __str__(self) -> str:
        allowing = f"to go on as it is, add --allow {self.allow}" * bool(self.allow)
        return "; ".join(filter(None, [self.fact, self.remedy, allowing]))


def refuse(doubts: Iterable[Doubt], allowed: Collection[str] | None) -> list[str]:
    """Raises one error with every doubt that is not allowed. Else returns a note for each of the others."""
    found = list(dict.fromkeys(doubts))
    if standing := [doubt for doubt in found if doubt.allow not in (allowed or ())]:
        numbered = " ".join(f"({number}) {doubt}." for number, doubt in enumerate(standing, 1))
        message = f"{len(standing)} things need your choice: {numbered[:-1]}"
        raise DataError(message if len(standing) > 1 else str(standing[0]))
    return [f"{doubt.fact}, as --allow {doubt.allow} accepts" for doubt in found]
