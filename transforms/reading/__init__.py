"""Corpus files to documents: `find_files`, then `plan_splits`, then `read_split` on any worker.

A text file passes through `compression` (bytes), `decoding` (blocks of whole lines in UTF-8) and the
reader of its format. Every choice about a file comes from its first MiB (`survey`), which each of its
splits reads for itself, so that the documents never depend on where the file was cut.
"""

from maskmill.transforms.reading.cleaning import normalise
from maskmill.transforms.reading.files import find_files
from maskmill.transforms.reading.planning import plan_splits
from maskmill.transforms.reading.reader import Texts, read_split
from maskmill.transforms.reading.source import Split

__all__ = ["Split", "Texts", "find_files", "normalise", "plan_splits", "read_split"]
