"""Which fields of a record, or columns of a table, hold the text."""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError
from maskmill.schemas.tally import Note, Tally
from maskmill.transforms.read.streams.input_file import InputFile, one_line

Path = tuple[str, ...]  # the names that lead to a nested field

DEFAULT_FIELD = "text"
#: Beside token ids, the field that is 0 where they are padding.
MASK_FIELD = "attention_mask"
#: A finding: a file is a single record, whose list of strings became one document.
FILE_IS_ONE_LIST = "file is one list"
_FINDING = "text field: "
_NAMES_LISTED, _LONGEST_LABEL = 12, 24
_LETTER = re.compile(r"[^\W\d_]")
_MISSING = re.compile(r"|null|none|nan|#?n/?a|\\n|-|#(div/0|value|ref|num|null)!|#name\?", re.IGNORECASE)
_NOT_TEXT = re.compile(r"(?i)true|false|[-+]?inf|[-+]?[\d.,]+e[-+]?\d+|\d{4}-\d\d-\d\d[t ][\d:.+-]+z?")


class Fields(NamedTuple):
    """What the start of a file shows of its fields."""

    kind: str  # "field" or "column", for messages
    paths: list[Path]
    candidates: list[Path]  # those that could hold text
    samples: Callable[[Path], Iterable[str]]  # the first values; called only if no field is named or `text`
    hint: str = ""  # added to that message
    id_lists: Sequence[Path] = ()  # those that hold lists of integers


def is_text(value: str) -> bool:
    """Whether a value is more than a number, a date, a truth value or a mark for a missing value."""
    value = value.strip()
    return bool(_LETTER.search(value)) and not (_NOT_TEXT.fullmatch(value) or _MISSING.fullmatch(value))


def could_be_text(values: Sequence[str]) -> bool:
    """A field that is empty in the first records may hold the text in later ones.

    Numbers stay numbers with a stray word or two among them, such as "Total".
    """
    given = [value for value in values if not _MISSING.fullmatch(value.strip())]
    words = list(filter(is_text, given))
    is_stray = len(words) <= 2 and 3 * len(words) <= len(given) and all(map(_is_short, words))
    return not (given and is_stray)


def _is_short(value: str) -> bool:
    return len(value.encode(errors="replace")) <= _LONGEST_LABEL and len(value.split()) <= 2


def _are_labels(values: Iterable[str]) -> bool:
    given = [value for value in values if value.strip()]
    return bool(given) and all(map(_is_short, given)) and 2 * len(set(given)) <= len(given)


def loosely(name: str) -> str:
    return name.strip().casefold()


def wanted_field(config: Config) -> str:
    return config.ids_field or config.text_field or DEFAULT_FIELD


def matching(names: Sequence[str], wanted: str) -> list[int]:
    """The indices of the names that equal `wanted`, or else of those that differ only in case or outer spaces."""
    exact = [index for index, name in enumerate(names) if name == wanted]
    return exact or [index for index, name in enumerate(names) if loosely(name) == loosely(wanted)]


def split_names(names: Sequence[str], wanted: str) -> list[str]:
    """Splits "title,body" at its commas, except those that are part of one of `names`."""
    parts, found = wanted.split(","), []
    while parts:
        count = next((n for n in range(len(parts), 1, -1) if matching(names, ",".join(parts[:n]))), 1)
        found.append(",".join(parts[:count]))
        del parts[:count]
    return found


def find_field(source: InputFile, fields: Fields, wanted: str) -> Path | None:
    paths = [fields.paths[index] for index in matching([".".join(path) for path in fields.paths], wanted)]
    paths = [path for path in paths if len(path) == 1] or paths  # a field named "a.b" wins over b inside a
    if len(paths) > 1:
        raise source.error(
            f"has several {fields.kind}s named like {wanted!r} ({listed(map('.'.join, paths))}); "
            "rename all but one, or give the exact name"
        )
    return paths[0] if paths else None


def choose_text(source: InputFile, fields: Fields, *, may_fall_back: bool = True) -> list[Path]:
    """The fields that --text-field names, or else `text`, or else the only one that could hold text."""
    if name := source.config.ids_field:
        if not (found := find_field(source, fields, name)):
            names = listed(map(".".join, fields.id_lists or fields.paths))
            raise source.error(f"has no {fields.kind} {name!r} for --ids-field (it has {names})")
        return [found]
    paths = []
    for wanted in split_names([".".join(path) for path in fields.paths], wanted_field(source.config)):
        path = find_field(source, fields, wanted)
        if fields.id_lists and (path in fields.id_lists or not (path or source.config.text_field)):
            name = ".".join(path or min(fields.id_lists, key=lambda other: "ids" not in other[-1]))
            others = f"; or else {choices(fields)}" if fields.candidates else ""
            raise source.error(
                f"the {fields.kind} {name[:60]!r} holds lists of integers, not text; if they are token ids, "
                f"pass --ids-field {shlex.quote(name[:60])} and the --tokenizer that made them{others}"
            )
        if path:
            if ".".join(path) != wanted.strip():
                source.note(f"text taken from the {fields.kind} {'.'.join(path)!r}")
        elif may_fall_back and not source.config.text_field and len(fields.candidates) == 1:
            path = fields.candidates[0]
            if source.slice.start == 0 and _are_labels(values := list(fields.samples(path))):
                name, labels = ".".join(path), listed(sorted(set(values)))
                source.doubt(
                    f"the only text {fields.kind}, {name[:60]!r}, holds labels such as {labels}",
                    f"check the input, or pass --text-field {shlex.quote(name[:60])} to train on them",
                )
            source.note(f"text taken from {'.'.join(path)!r}, the only text {fields.kind}")
        else:
            raise source.error(f"has no {fields.kind} {wanted!r}; {choices(fields)}{source.format_hint}")
        paths.append(path)
    return paths


def choices(fields: Fields) -> str:
    """The advice to name a field, with a sample value of each."""

    def sample(path: Path) -> str:
        value = next((value.strip() for value in fields.samples(path) if value.strip()), "")
        shown = repr(value[:40] + "..." * (len(value) > 40)) if value else "empty so far"
        return f"{'.'.join(path)[:60]}: {shown}"

    if not fields.candidates:
        names = listed(map(".".join, fields.paths))
        return (
            f"none of its {fields.kind}s ({names}) holds text, so check --format and the inputs{fields.hint}"
        )
    samples = "; ".join(map(sample, fields.candidates[:_NAMES_LISTED]))
    return (
        f"choose one of {listed(map('.'.join, fields.candidates))} with --text-field ({samples}){fields.hint}"
    )


def record_field(source: InputFile, path: Path) -> None:
    """Records the field chosen for a file, and stops if a file that this task read before had another."""
    if not (source.config.text_field or source.config.ids_field):
        source.find(_FINDING + loosely(".".join(path)))
        check_fields(source.tally, source.config)


def check_fields(tally: Tally, config: Config) -> None:
    """Without --text-field, all files must have their text in the same field."""
    found = {fact: note for fact, note in sorted(tally.findings.items()) if fact.startswith(_FINDING)}
    if len(found) > 1 and not config.text_field:
        uses = [
            f"{fact.removeprefix(_FINDING)[:60]!r} in {Note(note.count, note.files[:1])}"
            for fact, note in list(found.items())[:_NAMES_LISTED]
        ]
        advice = (
            "leave out the files that are not part of the corpus, or give the field the same name in all "
            "(for tables without a header, pass --header no)"
        )
        raise DataError(one_line(f"the files disagree on the text field ({', '.join(uses)}); {advice}"))


def listed(names: Iterable[str]) -> str:
    shown = [repr(name[:60]) for name in names]
    more = len(shown) - _NAMES_LISTED
    return ", ".join(shown[:_NAMES_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def ids_without_type(source: InputFile, path: Path) -> DataError:
    return source.error(
        f"the column {'.'.join(path)!r} holds raw bytes; give the type of their ids, as in "
        "--ids-dtype uint16, --ids-dtype int32 or --ids-dtype int64"
    )
