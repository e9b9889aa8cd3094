"""Small corpora in every format, and reading them as a build would."""

import bz2
import csv
import gzip
import io
import json
import lzma
import tarfile
import zipfile
from collections import Counter
from typing import NamedTuple

import pyarrow as pa
import pytest
from pyarrow import parquet

from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError
from maskmill.schemas.tally import Tally, sum_tallies
from maskmill.transforms.read import find_files, plan_slices, read_slice, review
from maskmill.transforms.read.files.names import may_be_plain_text

DOCUMENTS = [
    "The café opened in 1928, and “nobody” came.\nIt rained; it poured.",
    'Müller said "hello" to the naïve crowd.',
    "A back\\slash, a\ttab and {braces} [too].\nSecond line here.",
    "Plain fourth text",
]
COMPRESSORS = {
    "gz": lambda data: gzip.compress(data, mtime=0),
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


class Result(NamedTuple):
    documents: list[str]
    tally: Tally
    config: Config

    @property
    def notes(self):
        return "\n".join(self.tally.notes)

    @property
    def doubts(self):
        """The message with which a build would refuse this reading, or ""."""
        try:
            review(
                sum_tallies([self.tally, Tally(Counter({"in.documents": len(self.documents)}))]), self.config
            )
        except DataError as error:
            return error.message
        return ""


def read(*inputs, slice_bytes=1 << 40, workers=1, **options):
    config = Config(tokenizer="unused", **options)
    files, tally = find_files([str(path) for path in inputs])
    documents, texts = [], min(20, sum(may_be_plain_text(file.location) for file in files))
    for part in plan_slices(files, config, slice_bytes=slice_bytes, workers=workers):
        file_slice = part._replace(text_files=texts)
        batches = list(read_slice(file_slice, config, tally))
        assert not batches or sum(batch.stored_bytes for batch in batches) == file_slice.stored_bytes
        documents += [document.decode() for batch in batches for document in batch.documents]
    return Result(documents, tally, config)


def refusal(*inputs, **options):
    with pytest.raises(DataError) as caught:
        read(*inputs, **options)
    assert str(caught.value).isprintable()
    return str(caught.value)


def as_text(documents):
    return "".join(f"{document}\n\n" for document in documents).encode()


def as_jsonl(documents, **options):
    records = ({"id": index, "text": text} for index, text in enumerate(documents))
    return "".join(
        json.dumps(record, **{"ensure_ascii": False, **options}) + "\n" for record in records
    ).encode()


def as_json(documents, **options):
    return json.dumps(
        [{"id": [index], "text": text} for index, text in enumerate(documents)], **options
    ).encode()


def as_rows(rows, **options):
    file = io.StringIO()
    csv.writer(file, **{"lineterminator": "\n", **options}).writerows(rows)
    return file.getvalue().encode()


def as_csv(documents, name="text", **options):
    return as_rows(
        [["id", name, "score"], *([n, text, n / 2] for n, text in enumerate(documents))], **options
    )


def as_table(documents):
    return (
        documents if isinstance(documents, pa.Table) else pa.table({"text": pa.array(documents, pa.string())})
    )


def as_parquet(documents, **options):
    file = io.BytesIO()
    parquet.write_table(as_table(documents), file, **{"row_group_size": 3, **options})
    return file.getvalue()


def as_arrow(documents, new=pa.ipc.new_stream):
    file, table = io.BytesIO(), as_table(documents)
    with new(file, table.schema) as writer:
        writer.write_table(table, max_chunksize=3)
    return file.getvalue()


def as_wikiextractor(documents):
    return "".join(
        f'<doc id="{n}" title="T">\n{text}\n\n</doc>\n' for n, text in enumerate(documents)
    ).encode()


def warc_record(kind, body):
    return b"WARC/1.0\r\nWARC-Type: %b\r\nContent-Length: %d\r\n\r\n%b\r\n\r\n" % (kind, len(body), body)


def as_wet(documents):
    pages = (warc_record(b"conversion", text.encode()) for text in documents)
    return warc_record(b"warcinfo", b"operator: nobody\r\n") + b"".join(pages)


def as_tar(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, content in members.items():
            data, header = content.encode() if isinstance(content, str) else content, tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return file.getvalue()


def as_zip(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


#: By the suffix that such a file would have.
WRITERS = {
    "txt": as_text,
    "jsonl": as_jsonl,
    "json": as_json,
    "indented.json": lambda documents: as_json(documents, indent=2),
    "objects.json": lambda documents: as_jsonl(documents, indent=2),
    "csv": as_csv,
    "tsv": lambda documents: as_csv(documents, delimiter="\t"),
    "wiki": as_wikiextractor,
    "wet": as_wet,
    "parquet": as_parquet,
    "arrow": as_arrow,
    "feather": lambda documents: as_arrow(documents, pa.ipc.new_file),
}
TEXT_SUFFIXES = [suffix for suffix in WRITERS if suffix not in ("wet", "parquet", "arrow", "feather")]
