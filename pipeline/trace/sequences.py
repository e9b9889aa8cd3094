"""`trace`: the sequences of one training step, and where in the corpus their documents are."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from maskmill.loader.step_rows import step_rows
from maskmill.pipeline.console.escaping import printable
from maskmill.pipeline.console.summary import counted
from maskmill.pipeline.verify.dataset_reader import DatasetReader
from maskmill.schemas.config import READING_OPTIONS, Config
from maskmill.schemas.errors import DataError, UsageError
from maskmill.schemas.manifest import Manifest
from maskmill.transforms.read.streams.token_ids import for_reading
from maskmill.transforms.tokenize.tokenizer.decoder import TokenDecoder
from maskmill.transforms.tokenize.tokenizer.loading import describe_vocabulary

_SHOWN_CHARACTERS = 200


@dataclasses.dataclass(kw_only=True)
class TracedSequence:
    """Its fields are the keys of `--json`, except for `config`."""

    row: int  # in the step
    source: str | None  # of a mixture
    document_id: int  # for a pair, of A's document
    offset: int  # in the document, in tokens
    tokens: int
    text: str
    file: str | None = None
    member: str | None = None  # the path inside `file`, if that is an archive
    line: int | None = None  # where the document starts, from 1; in Parquet and Arrow, its row
    copies: int | None = None  # of the document in the corpus; `file` and `line` are the first one's
    config: Config  # of its dataset


def step_sequences(
    path: str,
    *,
    batch_size: int,
    step: int = 0,
    seed: int = 0,
    state: str | None = None,
    row: Collection[int] = (),
) -> list[TracedSequence]:
    """`state` is the path of a JSON file. `row` lists the rows to keep; by default, all."""
    loaded = None if state is None else _read_state(state)
    rows = step_rows(path, batch_size=batch_size, step=step, seed=seed, state=loaded)
    if row and max(row) >= len(rows):
        raise UsageError(f"--row {max(row)} is past the end of the step; give 0 to {len(rows) - 1}")
    decoder_of = functools.cache(lambda folder: TokenDecoder(DatasetReader.open(folder).definition()))
    manifests = {stored.folder: stored.manifest for stored in rows}

    @functools.cache
    def reading_config(folder: str) -> Config:
        manifest = manifests[folder]
        if not manifest.config.ids_field:
            return manifest.config
        definition = DatasetReader.open(folder).definition()
        return for_reading(
            manifest.config, describe_vocabulary(definition, manifest.special_ids, manifest.frame)
        )

    sequences = []
    for number in sorted(set(row)) or range(len(rows)):
        stored, columns = rows[number], rows[number].columns
        bounds = itertools.pairwise([0, *itertools.accumulate(columns["sequence_lengths"])])
        for index, (start, end) in enumerate(bounds):
            sequence = TracedSequence(
                row=number,
                source=stored.source,
                document_id=columns["document_ids"][index],
                offset=columns["document_offsets"][index],
                tokens=end - start,
                text=_text(columns["input_ids"][start:end], stored.manifest, decoder_of(stored.folder)),
                config=reading_config(stored.folder),
            )
            sequences.append(sequence)
    return sequences


def locate(
    sequences: list[TracedSequence], corpus: Sequence[str], changes: Mapping[str, Any], workers: int
) -> list[str]:
    """Fills in each sequence's file and line, and returns warnings. `changes` replace the build's input options."""
    from maskmill.pipeline.trace.corpus_search import search_corpus

    # The corpus is read once for each different set of input options among a mixture's sources.
    by_options: dict[tuple[Any, ...], list[TracedSequence]] = {}
    for sequence in sequences:
        options = {**vars(sequence.config), **changes}
        key = tuple(options[name] for name in (*READING_OPTIONS, "where"))
        by_options.setdefault(key, []).append(sequence)
    errors = []
    for own in by_options.values():
        config = dataclasses.replace(own[0].config, **changes)
        result = search_corpus(corpus, config, {sequence.document_id for sequence in own}, workers)
        for sequence in own:
            if place := result.places.get(sequence.document_id):
                sequence.file, sequence.line, sequence.member = place
                sequence.copies = result.copies[sequence.document_id]
        if any(sequence.file is None for sequence in own):
            errors += result.errors
    if not (missing := {sequence.document_id for sequence in sequences if sequence.file is None}):
        return []
    cause = "give the files that the dataset was built from, unchanged"
    return [
        *list(dict.fromkeys(errors))[:5],
        f"--corpus lacks {counted(len(missing), 'document')} of this step; {cause}",
    ]


def trace_json(sequences: list[TracedSequence]) -> dict[str, Any]:
    return {"sequences": [{k: v for k, v in vars(one).items() if k != "config"} for one in sequences]}


def trace_lines(sequences: list[TracedSequence]) -> Iterator[str]:
    """Shortens the texts, unless they are all of one row."""
    is_one_row = sequences[0].row == sequences[-1].row
    for (row, source), own in itertools.groupby(sequences, lambda sequence: (sequence.row, sequence.source)):
        yield printable(f"row {row}" + (f", from {source}" if source else ""))
        for sequence in own:
            size = counted(sequence.tokens, "token")
            yield f"  document {sequence.document_id}, {size} from token {sequence.offset:,}"
            if sequence.file is not None:
                place = ", ".join(filter(None, [sequence.file, sequence.member, f"line {sequence.line}"]))
                copies = f" (the first of {sequence.copies:,} copies)" * (sequence.copies != 1)
                yield printable(f"  {place}{copies}")
            is_cut = not is_one_row and len(sequence.text) > _SHOWN_CHARACTERS
            yield "    " + printable(sequence.text[:_SHOWN_CHARACTERS] + "…" if is_cut else sequence.text)


def _text(ids: list[int], manifest: Manifest, decoder: TokenDecoder) -> str:
    """The unmasked text, without the special tokens at its ends."""
    return decoder.text(ids[len(manifest.frame.before) : len(ids) - len(manifest.frame.after)]).strip()


def _read_state(path: str) -> Any:
    remedy = "give a file written with json.dump(loader.state_dict(), file)"
    try:
        with open(path, "rb") as file:
            state = json.load(file)
    except OSError as error:
        raise UsageError(f"--state {path} can't be read ({error.strerror}); {remedy}") from None
    except (ValueError, RecursionError):
        state = None
    if not isinstance(state, dict):
        raise DataError(f"--state {path} is not a JSON object; {remedy}")
    return state
