"""Reads an archive like a folder."""

from collections.abc import Generator, Iterator

from maskmill.transforms.read.files import side_files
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
    members_of = archives.tar_members if sniffed.format == "tar" else archives.zip_members
    contents, is_empty = side_files.FolderContents(archive.location), True
    splits = SplitNames()
    with archives.explained(archive, sniffed.format):
        for member, chunks in members_of(archive, sniffed.content, sniffed.is_sequential):
            parts = [part for part in member.path.split("/") if part not in ("", ".", "..")]
            location = "/".join([archive.location, *parts])
            if problem := side_files.table_problem("/".join(parts)):
                raise archive.error(f"{problem}; export its current rows as Parquet")
            reasons = (side_files.reason_to_skip(part, in_datasets_folder=True) for part in parts)
            remark = next(filter(None, reasons), None if chunks else "skipped as a link or a device")
            if not remark:
                remark = side_files.SCRIPT_REMARK if is_script_or_log(location) else None
                contents.add(location, member.size, is_script=bool(remark))
            if remark:
                archive.tally.note(remark, location)
                archive.tally.counts["in.files_passed_over"] += 1
            elif chunks:
                is_empty = False
                splits.add(location)
                archive.tally.counts["in.archive_members"] += 1
                yield member._replace(path=location, depth=archive.depth + 1), chunks
    if is_empty:
        archive.warn("this archive holds no files to read")
    contents.report(archive.tally)
    splits.warn(
        archive.tally,
        "to keep it apart, unpack the archive, and give its files as input and --validation-input",
    )
