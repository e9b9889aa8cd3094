"""Checks that only the whole corpus can answer, made from the facts that readers left in the tally."""

from maskmill.schemas.config import READING_OPTIONS, Config, flag
from maskmill.schemas.tally import Note, Tally
from maskmill.transforms.read.files.side_files import MIXED, ONE_INPUT
from maskmill.transforms.read.formats import text
from maskmill.transforms.read.formats.format import formats
from maskmill.transforms.read.records import fields

#: Prefixes the finding that each file leaves of its format.
FORMAT = "format: "
_MANY_FILES = 20


def review(tally: Tally, config: Config) -> list[str]:
    """Warnings about how the corpus was read, given its summed tally. Raises if the files disagree."""
    fields.check_fields(tally, config)
    return [*_unused_options(tally, config), *_mixed_formats(tally), *_doubtful_boundaries(tally, config)]


def _formats_read(tally: Tally) -> dict[str, Note]:
    found = sorted(tally.findings.items())
    return {fact.removeprefix(FORMAT): note for fact, note in found if fact.startswith(FORMAT)}


def _unused_options(tally: Tally, config: Config) -> list[str]:
    read, warnings = list(_formats_read(tally)), []
    cause = f"the input was read as {', '.join(read)}; check --format" if read else "no file was read"
    for option in READING_OPTIONS:
        titles = {name: known.title for name, known in formats().items() if option in known.options}
        if titles and getattr(config, option) and titles.keys().isdisjoint(read or ["arrow"]):  # or in memory
            applies_to = " and ".join(", ".join(dict.fromkeys(titles.values())).rsplit(", ", 1))
            warnings.append(f"{flag(option)} had no effect: it applies to {applies_to}, but {cause}")
    return warnings


def _mixed_formats(tally: Tally) -> list[str]:
    sizes = {key: size for key, size in sorted(tally.counts.items()) if key.startswith(MIXED)}
    shares = [
        f"{key.removeprefix(MIXED)} is {size / sum(sizes.values()):.1%} of the bytes ({tally.findings[key]})"
        for key, size in sizes.items()
    ]
    advice = "if only one is the corpus, name it with a pattern such as 'FOLDER/**/*.jsonl'"
    read = _formats_read(tally)
    if not shares and ONE_INPUT in tally.findings and len({formats()[name].title for name in read}) > 1:
        # The names agree, but the contents don't.
        total = sum(note.count for note in read.values())
        shares = [f"{name} is {note.count / total:.1%} of the files ({note})" for name, note in read.items()]
        advice = "leave out those that are not part of the corpus, or pass --format"
    if not shares:
        return []
    return [f"a folder or archive holds several formats, and all were read: {'; '.join(shares)}; {advice}"]


def _doubtful_boundaries(tally: Tally, config: Config) -> list[str]:
    warnings = []
    texts, cut_up, uncut = (
        tally.findings.get(fact, Note())
        for fact in (FORMAT + "text", text.SHORT_FILE_CUT_UP, text.LONG_MEMBER_UNCUT)
    )
    if cut_up.count >= max(_MANY_FILES, texts.count / 2):
        warnings.append(
            f"{cut_up.count:,} short files were each cut into several documents, so parts of one file can land "
            "in both train and validation; pass --documents file if each is one document, "
            f"or --documents blank-line or line to confirm the cuts: {cut_up}"
        )
    if uncut.count > texts.count / 2:
        warnings.append(
            "an archive's member of over a thousand lines became one document; pass --documents line or "
            f"blank-line to cut it, or --documents file to confirm: {uncut}"
        )
    if (joined := tally.findings.get(fields.FILE_IS_ONE_LIST)) and joined.count < _MANY_FILES:
        warnings.append(
            "a file's only record has a list of strings, which was joined into one document; "
            f"if each string is a document, save the list alone as a JSON array: {joined}"
        )
    if config.document_separator and texts.count:
        if config.documents:
            warnings.append("--documents had no effect, as --document-separator decides where documents end")
        if not tally.counts[text.SEPARATORS]:
            warnings.append(
                f"--document-separator {config.document_separator!r} was never found, so each file became one "
                "document; it is matched literally (in bash, write a line break as $'\\n')"
            )
    return warnings
