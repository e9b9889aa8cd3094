"""Writes a corpus in the sizes and forms that the benchmark needs. Each is written once, when first asked for."""

import functools
import io
import itertools
import json
import random
import shutil
import tarfile
from collections.abc import Callable, Iterable
from pathlib import Path

import new_words
import numpy as np
import pyarrow as pa
from pyarrow import parquet

from maskmill.schemas import Config
from maskmill.schemas.tally import Tally
from maskmill.transforms.read import read_slice
from maskmill.transforms.read.files.workload import plan_workload
from maskmill.transforms.tokenize.encoding.encoder import Encoder
from maskmill.transforms.tokenize.sentences import split_sentences
from maskmill.transforms.tokenize.tokenizer.loading import load_tokenizer
from support.mds import write_mds

_FILES = 16


class Corpora:
    def __init__(self, inputs: list[str], folder: Path) -> None:
        self._inputs, self._folder = inputs, folder

    @functools.cached_property
    def documents(self) -> list[str]:
        """In a seeded random order."""
        config = Config(tokenizer="unused")
        slices = [file_slice for task in plan_workload(self._inputs, config).tasks for file_slice in task]
        texts = [
            t.decode() for s in slices for batch in read_slice(s, config, Tally()) for t in batch.documents
        ]
        return random.Random(0).sample(texts, len(texts))

    def json_lines(self, megabytes: float) -> Path:
        """That much text, in 16 files."""

        def write(folder: Path) -> None:
            for number, text in enumerate(self._texts(megabytes)):
                with open(folder / f"{number % _FILES:02}.jsonl", "a", encoding="utf-8") as file:
                    file.write(json.dumps({"text": text}, ensure_ascii=False) + "\n")

        return self._written(f"{megabytes:g}-mb", write)

    def with_sources(self, megabytes: float, count: int) -> Path:
        """The same with a field "source". Values are mixed, and their sizes fall as languages' do (Zipf's law)."""

        def write(folder: Path) -> None:
            weights, draw = (
                list(itertools.accumulate(1 / rank for rank in range(1, count + 1))),
                random.Random(0),
            )
            for part in sorted(self.json_lines(megabytes).iterdir()):
                with open(part, "rb") as lines, open(folder / part.name, "wb") as file:
                    for line in lines:
                        (value,) = draw.choices(range(count), cum_weights=weights)
                        file.write(b'{"source": "s%d", %b' % (value, line[1:]))

        return self._written(f"{megabytes:g}-mb-{count}-sources", write)

    def token_ids(self, megabytes: float, tokenizer: str, form: str) -> Path:
        """The same documents, tokenized and framed: as "parquet", or as "mds" in zstd shards."""

        def write(folder: Path) -> None:
            loaded = load_tokenizer(Config(tokenizer=tokenizer))
            encoder, frame = Encoder(loaded), loaded.vocabulary.frame
            for part in sorted(self.json_lines(megabytes).iterdir()):
                texts = [json.loads(line)["text"].encode() for line in part.read_bytes().splitlines()]
                ids, lengths = encoder.encode(texts, Tally())
                rows = [
                    np.concatenate([frame.before, r, frame.after])
                    for r in np.split(ids, lengths.cumsum()[:-1])
                ]
                if form == "parquet":
                    table = pa.table({"input_ids": pa.array(rows, pa.list_(pa.int32()))})
                    parquet.write_table(table, folder / f"{part.stem}.parquet", row_group_size=1000)
                else:
                    records = [{"id": str(n), "input_ids": row} for n, row in enumerate(rows)]
                    columns = {"id": "str", "input_ids": "ndarray:uint16"}
                    write_mds(folder / part.stem, columns, records, compression="zstd")

        return self._written(f"{megabytes:g}-mb-{form}-ids", write)

    def one_file(self, megabytes: float, suffix: str) -> Path:
        """The same as one file, which is compressed if `suffix` is .gz or .zst."""

        def write(folder: Path) -> None:
            with pa.output_stream(folder / f"all.jsonl{suffix}") as file:
                for part in sorted(self.json_lines(megabytes).iterdir()):
                    file.write(part.read_bytes())

        return self._written(f"{megabytes:g}-mb-one-file{suffix}", write)

    def tiny_files(self, count: int, form: str) -> Path:
        """That many documents of 1,000 characters: as "files", as the members of one "tar", or as "lines" of JSON."""

        def write(folder: Path) -> None:
            text = " ".join(" ".join(self._texts(count / 900)).split())
            texts = {f"{n // 1000}/{n}.txt": text[n * 1000 : (n + 1) * 1000] for n in range(count)}
            if form == "lines":
                (folder / "all.jsonl").write_text(
                    "".join(json.dumps({"text": t}) + "\n" for t in texts.values())
                )
            elif form == "tar":
                with tarfile.open(folder / "all.tar", "w") as archive:
                    for name, content in texts.items():
                        member = tarfile.TarInfo(name)
                        member.size = len(content.encode())
                        archive.addfile(member, io.BytesIO(content.encode()))
            else:
                for name, content in texts.items():
                    (folder / name).parent.mkdir(exist_ok=True)
                    (folder / name).write_bytes(content.encode())

        return self._written(f"{count}-documents-{form}", write)

    def sentences(self, megabytes: float) -> Path:
        """As BERT's script wants it: a sentence a line, and a blank line after each document."""

        def write(folder: Path) -> None:
            for part in self.json_lines(megabytes).iterdir():
                with open(part, "rb") as lines, open(folder / f"{part.stem}.txt", "wb") as file:
                    for line in lines:
                        found = split_sentences(json.loads(line)["text"].encode())
                        file.write(
                            b"".join(b" ".join(sentence.split()) + b"\n" for sentence in found) + b"\n"
                        )

        return self._written(f"{megabytes:g}-mb-sentences", write)

    def without_near_copies(self, megabytes: float) -> Path:
        """The grown corpus is full of near copies. Here each document takes its words at a stride of its own."""

        def write(folder: Path) -> None:
            draw = random.Random(0)
            for part in sorted(self.json_lines(megabytes).iterdir()):
                with open(part, "rb") as lines, open(folder / part.name, "w", encoding="utf-8") as file:
                    for line in lines:
                        words, stride = json.loads(line)["text"].split(), draw.randrange(2, 2000)
                        text = " ".join(
                            " ".join(words[first::stride]) for first in draw.sample(range(stride), stride)
                        )
                        file.write(json.dumps({"text": " ".join(text.split())}, ensure_ascii=False) + "\n")

        return self._written(f"{megabytes:g}-mb-distinct", write)

    def spliced(self, megabytes: float) -> Path:
        """For text without spaces. A document is stretches of 3 to 9 characters of one input, so few clauses repeat."""

        def write(folder: Path) -> None:
            draw, left = random.Random(0), megabytes * 1e6
            inputs = ["".join(Corpora([path], folder).documents) for path in self._inputs]
            for number, source in enumerate(itertools.cycle(inputs)):
                starts = (draw.randrange(len(source) - 9) for _ in range(draw.randrange(100, 500)))
                text = "".join(source[at : at + draw.randint(3, 9)] for at in starts)
                with open(folder / f"{number % _FILES:02}.jsonl", "a", encoding="utf-8") as file:
                    file.write(json.dumps({"text": text}, ensure_ascii=False) + "\n")
                if (left := left - len(text.encode())) <= 0:
                    return

        return self._written(f"{megabytes:g}-mb-spliced", write)

    def unrelated(self, megabytes: float) -> Path:
        """The text backwards, so that it shares next to no run of words with the corpus."""

        def write(folder: Path) -> None:
            with open(folder / "all.jsonl", "w", encoding="utf-8") as file:
                for text in self._texts(megabytes):
                    file.write(json.dumps({"text": text[::-1]}, ensure_ascii=False) + "\n")

        return self._written(f"{megabytes:g}-mb-unrelated", write)

    def _texts(self, megabytes: float) -> Iterable[str]:
        # Without any book that would be most of a small corpus.
        documents = [text for text in self.documents if len(text) < megabytes * 1e5]
        return new_words.take(new_words.copies(documents), megabytes * 1e6)

    def _written(self, name: str, write: Callable[[Path], None]) -> Path:
        folder, unfinished = self._folder / name, self._folder / f"{name}.unfinished"
        if not folder.exists():
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            write(unfinished)
            unfinished.rename(folder)
        return folder
