"""Checks that only the whole corpus can answer, made from the facts that readers left in the tally."""

from collections.abc import Iterator

from maskmill.schemas.config import READING_OPTIONS, Config, flag
from maskmill.schemas.doubts import Doubt, refuse
from maskmill.schemas.tally import VALIDATION_FILES, Note, Tally
from maskmill.transforms.read.files.names import ONE_INPUT
from maskmill.transforms.read.formats import text
from maskmill.transforms.read.formats.format import formats
from maskmill.transforms.read.records import fields, selection
from maskmill.transforms.read.streams.limits import MANY_FILES

#: Prefixes the finding that each file leaves of its format.
FORMAT = "format: "
#: Files or records that are less than this share of the corpus don't make it doubtful.
ODD_SHARE = 0.05


def review(tally: Tally, config: Config) -> list[str]:
    """Refuses a doubtful reading, given its summed tally. Else returns notes on what was allowed or too small."""
    doubts, notes = reading_doubts(tally, config)
    return [*notes, *refuse(doubts, config.allow)]


def reading_doubts(
    tally: Tally, config: Config, *, size: int = 0, has_every_format: bool = True
) -> tuple[list[Doubt], list[str]]:
    """Also gives a note for each doubt that is about a few odd files. For a sample, `size` is the corpus's."""
    fields.check_fields(tally, config)
    read = _formats_read(tally)
    least = ODD_SHARE * max(size, sum(note.size for note in read.values()))
    found = [*tally.recorded_doubts(), *_of_some_files(tally, read)]
    doubts = [doubt for doubt, note in found if not 0 < note.size < least]
    if tally.counts[selection.WORD_LISTS] > ODD_SHARE * tally.counts["in.documents"] > 0:
        problem = "the text field is a list of single words, and a blank line would follow each"
        remedy = "name a field of running text with --text-field, or join the words with spaces first"
        doubts.append(Doubt(problem, remedy, "joined-lists"))
    if has_every_format and tally.counts["in.files"]:
        doubts += _unused_options(tally, config, list(read))
    return doubts, [doubt.fact for doubt, note in found if 0 < note.size < least]


def _formats_read(tally: Tally) -> dict[str, Note]:
    found = sorted(tally.findings.items())
    return {fact.removeprefix(FORMAT): note for fact, note in found if fact.startswith(FORMAT)}


def _unused_options(tally: Tally, config: Config, read: list[str]) -> Iterator[Doubt]:
    for option in READING_OPTIONS if read else ():
        titles = {name: known.title for name, known in formats().items() if option in known.options}
        if titles and getattr(config, option) and titles.keys().isdisjoint(read):
            applies_to = " and ".join(", ".join(dict.fromkeys(titles.values())).rsplit(", ", 1))
            problem = f"it applies to {applies_to}, but the input is read as {', '.join(read)}"
            remedy = "leave it out, or check --format"
            yield Doubt(f"{flag(option)} has no effect: {problem}", remedy, "unused-options")
    if config.document_separator and "text" in read and not tally.counts[text.SEPARATORS]:
        yield Doubt(
            f"--document-separator {config.document_separator!r} is never found, so each file is one document",
            "it is matched literally (in bash, write a line break as $'\\n'), so correct it, "
            "or pass --documents file in its place",
            "unused-options",
        )


def _of_some_files(tally: Tally, read: dict[str, Note]) -> Iterator[tuple[Doubt, Note]]:
    """Doubts that come from comparing files."""
    texts, cut_up, whole, joined = (
        tally.findings.get(fact, Note())
        for fact in (FORMAT + "text", text.SHORT_FILE_CUT_UP, text.ARTICLE, fields.FILE_IS_ONE_LIST)
    )
    is_mixed = cut_up.count and whole.count * MANY_FILES > cut_up.count
    if is_mixed or cut_up.count >= max(MANY_FILES, texts.count / 2):
        problem = "some text files may each be one document, or several"
        remedy = "pass --documents file if each is one, or else --documents blank-line or --documents line"
        yield Doubt(problem, remedy, files=str(cut_up)), cut_up
    if 0 < joined.count < MANY_FILES:
        problem = "a file's only record has a list of strings, which would be joined into one document"
        remedy = "if each string is a document, save the list alone as a JSON array"
        yield Doubt(problem, remedy, "joined-lists", str(joined)), joined
    names_differ = any(doubt.allow == "mixed-formats" for doubt, _ in tally.recorded_doubts())
    if ONE_INPUT in tally.findings and not (names_differ or tally.counts[VALIDATION_FILES]) and len(read) > 1:
        largest = max(read, key=lambda name: read[name].size)
        for name, note in read.items():
            if formats()[name].title != formats()[largest].title:
                problem = f"most of a folder or an archive is read as {largest}, but some files as {name}"
                remedy = "leave out those that are not part of the corpus, or pass --format"
                yield Doubt(problem, remedy, "mixed-formats", str(note)), note
