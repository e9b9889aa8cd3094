"""Reads an archive like a folder."""

import contextlib
import functools
from collections.abc import Generator, Iterator
from itertools import islice

from maskmill.schemas.tally import Tally
from maskmill.transforms.read.files import names
from maskmill.transforms.read.files.split_names import SplitNames
from maskmill.transforms.read.formats.format import Sniffed
from maskmill.transforms.read.formats.refusals import is_script_or_log
from maskmill.transforms.read.formats.sniffing import sniff
from maskmill.transforms.read.streams import archives, limits
from maskmill.transforms.read.streams.input_file import InputFile

Files = Generator[tuple[InputFile, Sniffed], None, None]


def files_in(source: InputFile) -> Files:
    """The file itself or, if it is an archive, its members."""
    sniffed = sniff(source)
    if sniffed.format not in archives.MAGIC:
        yield source, sniffed
        return
    for member, chunks in corpus_members(source, sniffed):
        with archives.MemberFile(source, member, chunks) as file:
            yield from files_in(file)


def corpus_members(archive: InputFile, sniffed: Sniffed) -> Iterator[tuple[archives.Member, Iterator[bytes]]]:
    """The members that a folder would give. The others are reported."""
    if archive.depth == limits.MAX_ARCHIVE_DEPTH:
        raise archive.error(
            f"archives are nested deeper than the limit of {archive.depth}; unpack them first"
        )
    contents, splits, tally = names.Contents(), SplitNames(), archive.tally
    text_files = functools.cache(functools.partial(_count_text_files, archive))
    for member, chunks, remark in _members(archive, sniffed):
        contents.add(member.path, member.size, is_skipped=bool(remark))
        if remark or not chunks:
            tally.note(remark or "skipped as a link or a device", member.path)
            tally.counts["in.files_passed_over"] += 1
            continue
        splits.add(member.path)
        tally.counts["in.archive_members"] += 1
        is_short_text = member.size <= limits.HEAD_BYTES and names.may_be_plain_text(member.path)
        yield member._replace(text_files=text_files() if is_short_text else archive.slice.text_files), chunks
    if not contents.read:
        archive.note("holds no files to read")
    contents.check_copies(tally)
    contents.check_formats(tally)
    contents.check_skipped(tally, "to read them, unpack the archive and name them as inputs too")
    splits.check(tally, "unpack the archive, and give its files as input and --validation-input")


def _members(
    archive: InputFile, sniffed: Sniffed
) -> Iterator[tuple[archives.Member, Iterator[bytes] | None, str | None]]:
    """Each with any reason to skip it by its name."""
    members_of = archives.tar_members if sniffed.format == "tar" else archives.zip_members
    with archives.explained(archive, sniffed.format):
        for member, chunks in members_of(archive, sniffed.content, sniffed.is_sequential):
            parts = [part for part in member.path.split("/") if part not in ("", ".", "..")]
            location = "/".join([archive.location, *parts])
            if problem := names.table_problem("/".join(parts)):
                raise archive.error(f"{problem}; export its current rows as Parquet")
            reasons = (names.reason_to_skip(part, in_datasets_folder=True) for part in parts)
            remark = next(filter(None, reasons), names.SCRIPT_REMARK if is_script_or_log(location) else None)
            yield member._replace(path=location, depth=archive.depth + 1), chunks, remark


def _count_text_files(archive: InputFile) -> int:
    """As the unpacked folder would give. A tar archive has no list of members, so this looks ahead in it."""
    known, config = archive.slice.text_files, archive.config
    if archive.depth or known == limits.MANY_FILES or config.documents or config.document_separator:
        return known
    with InputFile(archive.slice.whole(), config, Tally()) as again:
        texts = (
            member
            for member, chunks, remark in _members(again, sniff(again))
            if chunks and not remark and names.may_be_plain_text(member.path)
        )
        with contextlib.closing(texts):
            return min(limits.MANY_FILES, max(0, known - 1) + len([*islice(texts, limits.MANY_FILES)]))
