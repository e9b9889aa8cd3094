"""WikiText: each article begins with a line such as ` = Title = `."""

import re
from collections.abc import Iterator

from maskmill.transforms.read.formats.buffering import plain_documents
from maskmill.transforms.read.formats.format import Format, Sniffed
from maskmill.transforms.read.formats.text import check_few_documents, count_documents
from maskmill.transforms.read.streams.boundaries import boundary_before
from maskmill.transforms.read.streams.input_file import InputFile

# WikiText breaks a line wherever it has " = x = ". That leaves false titles such as " = Wins ; L = " and
# " = 1 henry and capacitance C = ".
_TITLE_END = rb" =[ \t]{0,16}(?:[\r\n]|\Z)"
_LEGEND = rb"[^\r\n]{0,300} ; \w{1,3}%b" % _TITLE_END
_FORMULA = rb"[a-z\d][^\r\n]{0,300} [A-Za-z]%b" % _TITLE_END
_TITLE_UNLESS = rb" ?= (?!%b)[^=\r\n][^\r\n]{0,%d} =[ \t]{0,16}"
_PLAIN_TITLE = _TITLE_UNLESS % (_LEGEND + b"|" + _FORMULA, 300)
_AFTER_SENTENCE = rb"(?<=[.!?\n]\n)|(?<=[.!?\n] \n)"
#: " = 2010 Serie A = " has a formula's shape, but doesn't stand in the middle of a sentence.
_BEFORE_TITLE = re.compile(
    rb"\n(?=%b(?:\n|\Z))(?:(?! ?= %b)|%b)" % (_TITLE_UNLESS % (_LEGEND, 2000), _FORMULA, _AFTER_SENTENCE)
)
#: Where titles have blank lines around them, one with none in the middle of a sentence is false too.
_BEFORE_SPACED_TITLE = re.compile(rb"%b(?:(?=.*\n[ \t]*\n)|%b)" % (_BEFORE_TITLE.pattern, _AFTER_SENTENCE))
_SPACED_START = re.compile(rb"\s*+.*\n[ \t]*\n")
_FIRST_TITLE = re.compile(rb"\s*+= [^=\n][^\n]* =[ \t]*(?:\n|\Z)")


def _read(source: InputFile, sniffed: Sniffed) -> Iterator[list[bytes]]:
    source.note("read as WikiText, a document from each ` = Title = ` line")
    if source.slice.start == 0 and not source.config.format:
        documents = count_documents(sniffed.head.strip(), _BEFORE_TITLE)
        check_few_documents(source, sniffed, documents, "--format wikitext", fewest_lines=1000)
    title = _BEFORE_SPACED_TITLE if _SPACED_START.match(sniffed.head) else _BEFORE_TITLE
    remedy = "pass --format text if this isn't WikiText"
    return plain_documents(source, sniffed.text(source), title.split, remedy=remedy)


def _boundary(source: InputFile, sniffed: Sniffed) -> re.Pattern[bytes]:
    blank_line = rb"(?>\r\n|\r|\n)[ \t]{0,16}" if _SPACED_START.match(sniffed.head) else b""
    return boundary_before(_PLAIN_TITLE + blank_line + rb"[\r\n]")


WIKITEXT = Format(
    title="WikiText",
    read=_read,
    recognises=lambda head, config: not config.documents and bool(_FIRST_TITLE.match(head)),
    boundary=_boundary,
)
