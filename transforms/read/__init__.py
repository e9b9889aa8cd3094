"""Corpus files to documents: `find_files`, `plan_slices`, `read_slice` on any worker, and last `review`.

A text file passes through `compression` and `archives` (bytes), `decoding` (whole lines in UTF-8) and the
reader of its format. Every choice about a file comes from its first MiB (`sniff`), which each of its
slices reads for itself, so that the documents never depend on where the file was cut.
"""

from maskmill.transforms.read.corpus_checks import review
from maskmill.transforms.read.files.listing import find_files
from maskmill.transforms.read.files.slicing import plan_slices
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
