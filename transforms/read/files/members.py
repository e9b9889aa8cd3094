"""Reads an archive like a folder."""

import contextlib
from collections.abc import Generator, Iterator

from maskmill.transforms.read.files import side_files
from maskmill.transforms.read.formats.format import Sniffed
from maskmill.transforms.read.formats.refusals import is_script_or_log
from maskmill.transforms.read.formats.sniffing import sniff
from maskmill.transforms.read.streams import archives, limits
from maskmill.transforms.read.streams.input_file import InputFile


def files_in(source: InputFile, depth: int = 0) -> Generator[tuple[InputFile, Sniffed], None, None]:
    """The file itself or, if it is an archive, those of its members that belong to the slice."""
    sniffed = sniff(source)
    if sniffed.format not in archives.MAGIC:
        yield source, sniffed
        return
    if depth == limits.MAX_ARCHIVE_DEPTH:
        raise source.error(f"archives are nested deeper than the limit of {depth}; unpack them first")
    members_of = archives.tar_members if sniffed.format == "tar" else archives.zip_members
    with contextlib.closing(members_of(source, sniffed.content, sniffed.is_sequential)) as members:
        for number, listed in enumerate(_corpus_members(source, sniffed.format, members)):
            # Every slice reads its part of a large member. A small one goes to a single slice.
            is_shared = listed.size > max(limits.STRIPE_BYTES, source.slice.file_size // 4)
            if is_shared or source.slice.owns(number):
                with contextlib.closing(archives.Member(source, sniffed.format, listed, is_shared)) as member:
                    source.tally.counts["in.archive_members"] += member.slice.start == 0
                    yield from files_in(member, depth + 1)


def _corpus_members(
    archive: InputFile, kind: str, members: Iterator[archives.Listed]
) -> Iterator[archives.Listed]:
    """The members that a folder would give. The archive's first slice reports the others."""
    contents, is_empty = side_files.FolderContents(archive.location), True
    with archives.explained(archive, kind):
        for listed in members:
            parts = [part for part in listed.name.split("/") if part not in ("", ".", "..")]
            name = "/".join(parts)
            if problem := side_files.table_problem(name):
                raise archive.error(f"{problem}; export its current rows as Parquet")
            reasons = (side_files.reason_to_skip(part, in_datasets_folder=True) for part in parts)
            remark = next(filter(None, reasons), None if listed.open else "skipped as a link or a device")
            if not remark:
                contents.add(f"{archive.location}/{name}", listed.size)
                remark = side_files.SCRIPT_REMARK if is_script_or_log(name) else None
            if not remark:
                is_empty = False
                yield listed._replace(name=name)
            elif archive.slice.start == 0:
                archive.tally.note(remark, f"{archive.location}/{name}")
                archive.tally.counts["in.files_passed_over"] += 1
    if is_empty:
        archive.warn("this archive holds no files to read")
    if archive.slice.start == 0:
        contents.report(archive.tally)
