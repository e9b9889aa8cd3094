"""Plain text, whose documents end at blank lines, line ends, a separator or the file's end."""

import itertools
import re
from collections.abc import Callable, Iterator

from maskmill.schemas.config import Config
from maskmill.transforms.read.formats.buffering import as_documents, plain_documents
from maskmill.transforms.read.formats.format import Format, Sniffed
from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.boundaries import LINE_END, LOOKAHEAD_BYTES, boundary_before
from maskmill.transforms.read.streams.cleaning import SPACES, stripped, unify_line_ends
from maskmill.transforms.read.streams.input_file import InputFile

# Findings and a count, for `review`.
SHORT_FILE_CUT_UP, ARTICLE = "short file cut up", "article"
SEPARATORS = "in.document_separators"

_BLANK_LINE = re.compile(rb"\n(?=[\t-\x20\xc2\xe1-\xe3])%b\n" % SPACES)
_END_MARKER = re.compile(
    rb"<(?:\|(?:(?:end|start|begin)_?of_?(?:text|doc|document)|eo[sd])\|>|(?<![^\n]<)(?:/s|eo[sdt])>(?=[ \t]*$))",
    re.IGNORECASE | re.MULTILINE,
)
_ELEMENT = re.compile(rb"\s*+<([A-Za-z]\w*)[ >].*?</\1>", re.DOTALL)

_BOUNDARIES = {"line": LINE_END, "blank-line": boundary_before(rb"[ \t]{0,1000}[\r\n]")}
_REMARKS = {
    "line": "read as one document a line (--documents line), as the first MiB has no blank line in it",
    "blank-line": "read as documents that end at a blank line (--documents blank-line)",
    "file": "read as one document (--documents file), as it is a short file among several",
}
_SHARD_NAME = re.compile(
    r"(?<![a-z])(?:part|shard|chunk|split|batch|corpus|data|docs|train|valid(?:ation)?|dev)[-_.\d]*(?:\.[a-z.\d]+)?$",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"[.!?。！？।؟][\"'”’)»]*$")
_SEVERAL_FILES, _SHORT_FILE_BYTES = 3, 100_000
#: The most paragraphs of an article, among a few files and among many.
_FEW_PARAGRAPHS, _MOST_PARAGRAPHS = 30, 200
_FEW_DOCUMENTS, _LINES_IN_A_LONG_DOCUMENT = 20, 100
_SAMPLED_LINES, _WIDEST_WRAPPED_LINE = 400, 100


def _read(source: InputFile, sniffed: Sniffed) -> Iterator[list[bytes]]:
    mode = _mode(source, sniffed)
    if source.slice.start == 0 and mode != "separator":
        _check_head(source, sniffed, mode)
    chunks = sniffed.text(source, cut_within_lines=mode == "separator")
    if mode == "line":
        return (as_documents(source, chunk, chunk.lines()) for chunk in chunks)

    def split_at_separators(data: bytes) -> list[bytes]:
        records = data.split(_separator(source.config))
        source.tally.counts[SEPARATORS] += len(records) - 1
        return records

    ways: dict[str, tuple[Callable[[bytes], list[bytes]], str]] = {
        "blank-line": (_BLANK_LINE.split, "end documents with blank lines, or pass --documents line"),
        "file": (lambda data: [data], "pass --documents blank-line or line"),
        "separator": (split_at_separators, "check --document-separator"),
    }
    split, remedy = ways[mode]
    return plain_documents(source, chunks, split, remedy=remedy)


def _mode(source: InputFile, sniffed: Sniffed) -> str:
    """Where the file's documents end: a value of `--documents`, or "separator"."""
    if source.config.document_separator:
        return "separator"
    if source.config.documents:
        return source.config.documents
    head = b"".join(stripped([sniffed.head]))
    mode = "blank-line" if _BLANK_LINE.search(head) else "line"
    return "file" if _may_be_one_work(source, sniffed) and _is_article(source, sniffed, head, mode) else mode


def _may_be_one_work(source: InputFile, sniffed: Sniffed) -> bool:
    is_shard = _SHARD_NAME.search(source.location.rpartition("/")[2])
    return source.slice.text_files >= _SEVERAL_FILES and sniffed.head_is_all and not is_shard


def _is_article(source: InputFile, sniffed: Sniffed, text: bytes, mode: str) -> bool:
    """Whether a short file among several is one document, and its parts are only paragraphs."""
    is_among_many = source.slice.text_files >= limits.MANY_FILES
    if mode == "line":
        return text.count(b"\n") < (_MOST_PARAGRAPHS if is_among_many else 1)
    paragraphs = count_documents(text, _BLANK_LINE)
    if paragraphs > (_MOST_PARAGRAPHS if is_among_many else _FEW_PARAGRAPHS) or _are_few(paragraphs, sniffed):
        return _is_wrapped(_first_lines(text))
    return not _has_sentence_lines(_first_lines(text))


def _first_lines(text: bytes) -> list[str]:
    lines = text[: 4 * limits.SNIFFED_BYTES].decode(errors="ignore").split("\n", _SAMPLED_LINES)
    return [line.strip() for line in lines[:_SAMPLED_LINES]]


def _is_wrapped(lines: list[str]) -> bool:
    """As a book is: narrow lines, many of which end within a sentence."""
    pairs = [(line, following) for line, following in itertools.pairwise(lines) if line and following]
    broken = sum(line[-1].isalpha() and following[0].islower() for line, following in pairs)
    wide = sum(len(line) > _WIDEST_WRAPPED_LINE for line in lines)
    return 3 * broken > len(pairs) and 20 * wide <= len(lines)


def _has_sentence_lines(lines: list[str]) -> bool:
    """As BERT's own format has: a sentence on each line, and a blank line only between documents."""
    filled = list(filter(None, lines))
    is_in_blocks = all(lines[:2]) and len(filled) >= 2 * (len(lines) - len(filled) + 1)
    return is_in_blocks and sum(bool(_SENTENCE_END.search(line[-4:])) for line in filled) >= 0.8 * len(filled)


def _separator(config: Config) -> bytes:
    return unify_line_ends(str(config.document_separator).encode(errors="replace"))


def _boundary(source: InputFile, sniffed: Sniffed) -> re.Pattern[bytes] | None:
    if not source.config.document_separator:
        return _BOUNDARIES.get(_mode(source, sniffed))
    separator = _separator(source.config)
    if b"\n" in separator or len(separator) > LOOKAHEAD_BYTES // 2 or sniffed.encoding != "utf-8":
        return None
    # Within "-----", only a search from the line's start finds the "---" that the reader does.
    can_overlap = any(separator.endswith(separator[:length]) for length in range(1, len(separator)))
    return boundary_before(re.escape(separator)) if can_overlap else re.compile(re.escape(separator))


def _check_head(source: InputFile, sniffed: Sniffed, mode: str) -> None:
    """Looks at what the mode makes of the file's first MiB, above all if it was guessed."""
    markers = [found[0] for found in itertools.islice(_END_MARKER.finditer(sniffed.head), 3)]
    if len(markers) == 3 or len(markers) * _SHORT_FILE_BYTES > len(sniffed.head):  # more than a mention
        text = markers[0].decode()
        remedy = f"if it ends documents, pass --document-separator '{text}'"
        source.doubt(f"{text} would be read as text", remedy, "special-tokens")
    if source.config.documents:
        return
    source.note(_REMARKS[mode])
    head = sniffed.head.strip()
    if mode == "blank-line":
        check_few_documents(source, sniffed, count_documents(head, _BLANK_LINE), "--documents blank-line")
    is_short = mode == "blank-line" or len(head) <= _SHORT_FILE_BYTES
    if mode == "file" and _BLANK_LINE.search(head):
        source.find(ARTICLE)
    elif (
        mode != "file"
        and is_short
        and b"\n" in head
        and (source.depth > 1 or _may_be_one_work(source, sniffed))
    ):
        source.find(SHORT_FILE_CUT_UP)
    if not source.config.format:
        _check_content(source, sniffed.head[: limits.SNIFFED_BYTES])


def _check_content(source: InputFile, start: bytes) -> None:
    """Doubts text that would bring tags, numbers or labels into the corpus."""
    if _ELEMENT.match(start):
        source.doubt(
            "markup would be read as text", "extract the text first, or pass --format text to keep the tags"
        )
    lines = start.split(b"\n", 200)[:-1]
    tabs = {line.strip().count(b"\t") for line in lines}
    if len(lines) > 2 and len(tabs) == 1 and 0 not in tabs:
        source.doubt(
            "lines with tabs between columns would be read whole",
            "name a column, as in --text-field 2, or pass --format text to keep them",
        )


def count_documents(head: bytes, ends: re.Pattern[bytes]) -> int:
    """Only as far as the checks care."""
    return 1 + len(list(itertools.islice(ends.finditer(head), _MOST_PARAGRAPHS)))


def _are_few(documents: int, sniffed: Sniffed, fewest_lines: int = 100) -> bool:
    """As where each line is a document, and a blank line or two have strayed in."""
    lines = sniffed.head.strip().count(b"\n") + 1
    is_long = lines >= fewest_lines or not sniffed.head_is_all
    return is_long and documents <= min(_FEW_DOCUMENTS, 1 + lines / _LINES_IN_A_LONG_DOCUMENT)


def check_few_documents(
    source: InputFile, sniffed: Sniffed, documents: int, confirmation: str, *, fewest_lines: int = 100
) -> None:
    if _are_few(documents, sniffed, fewest_lines):
        source.doubt(
            "a file of many lines would become only a few documents",
            f"pass --documents line if each line is one, or {confirmation} if that is right",
        )


TEXT = Format(
    title="plain text",
    read=_read,
    options=("documents", "document_separator", "encoding"),
    suffixes=("txt", "text", "md"),
    is_plain=True,
    boundary=_boundary,
)
