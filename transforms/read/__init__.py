"""From the files of a corpus to its documents. A line of `news.jsonl.gz` goes through these modules:

    files.listing           finds the file
    files.workload          cuts it into slices, and groups those into tasks
    reader                  reads a slice on any worker, and batches its documents
      formats.sniffing      chooses the compression, encoding and format
      streams.compression   decompresses
      streams.decoding      gives chunks of whole lines, in UTF-8
      formats.json          finds the records
      formats.json_records  takes the text out of each, with `records.selection` for --where and joined fields
      streams.cleaning      strips it
    corpus_checks           judges what all readers found

Every choice about a file comes from its first MiB, which each of its slices reads for itself. So the documents never
depend on where the file was cut.
"""

from maskmill.transforms.read.corpus_checks import review
from maskmill.transforms.read.files.listing import find_files
from maskmill.transforms.read.files.workload import plan_slices
from maskmill.transforms.read.reader import Place, TextKind, Texts, read_slice, read_with_places
from maskmill.transforms.read.streams.cleaning import normalise
from maskmill.transforms.read.streams.input_file import FileSlice

__all__ = [
    "FileSlice",
    "Place",
    "TextKind",
    "Texts",
    "find_files",
    "normalise",
    "plan_slices",
    "read_slice",
    "read_with_places",
    "review",
]
