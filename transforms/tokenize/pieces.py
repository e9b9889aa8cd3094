"""Documents to a block of keyed pieces."""

import functools
import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from maskmill.schemas.config import Config, makes_pairs
from maskmill.schemas.shards import token_dtype
from maskmill.schemas.tally import TOKENIZED_WITH
from maskmill.transforms.numeric.arrays import (
    Bools,
    Int64s,
    Tokens,
    bounds_of,
    count_within,
    lengths_of,
    sum_within,
)
from maskmill.transforms.numeric.draws import ONE, draw, purpose_key
from maskmill.transforms.read import TextKind
from maskmill.transforms.tokenize.blocks import (
    VALIDATION_BIT,
    column,
    make_block,
    ragged,
    ragged_column,
)
from maskmill.transforms.tokenize.census import Census, choose_reserve, lowest_keys
from maskmill.transforms.tokenize.document_batch import DocumentBatch
from maskmill.transforms.tokenize.encoding.encoder import Encoder
from maskmill.transforms.tokenize.encoding.library import library_version
from maskmill.transforms.tokenize.filters import Exclusions, load_exclusions, public_ids
from maskmill.transforms.tokenize.losses import LossCounter
from maskmill.transforms.tokenize.sentences import count_unfit, piece_texts, split_sentences
from maskmill.transforms.tokenize.sequences import cut_sequences
from maskmill.transforms.tokenize.tokenizer.decoder import TokenDecoder
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer
from maskmill.transforms.tokenize.unknown_text import (
    MOST_UNKNOWN,
    UNKNOWN_BYTES,
    UnknownText,
    unknown_example,
)


class _Pieces(NamedTuple):
    tokens: Tokens  # of all pieces, end to end
    lengths: Int64s  # [piece], none of them 0 for `mlm`
    counts: Int64s  # [document]: how many pieces it has
    sentence_lengths: Int64s  # [sentence]
    sentence_counts: Int64s  # [piece]

    def of_documents(self, keep: Bools) -> "_Pieces":
        pieces = np.repeat(keep, self.counts)
        return _Pieces(
            self.tokens[np.repeat(pieces, self.lengths)],
            self.lengths[pieces],
            self.counts[keep],
            self.sentence_lengths[np.repeat(pieces, self.sentence_counts)],
            self.sentence_counts[pieces],
        )


class DocumentTokenizer:
    """Holds the loaded tokenizer and its word cache, so keep one for as long as a worker lives."""

    def __init__(self, tokenizer: Tokenizer, config: Config, exclusions: Exclusions | None = None) -> None:
        self._config, self._exclusions = config, exclusions or load_exclusions(config)
        self._losses = LossCounter(tokenizer, fast_path=config.fast_path)
        self._vocabulary = tokenizer.vocabulary
        self._word_flags = np.frombuffer(bytearray(tokenizer.vocabulary.word_flags), np.uint8)
        self._source_numbers: dict[str, int] = {}
        self._tokenizer = tokenizer

    @functools.cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._tokenizer, fast_path=self._config.fast_path)

    @functools.cached_property
    def _unknown_text(self) -> UnknownText:
        return UnknownText(self._tokenizer)

    @functools.cached_property
    def _decoder(self) -> TokenDecoder:
        return TokenDecoder(json.loads(self._tokenizer.definition))

    def tokenize(self, documents: list[bytes], kind: TextKind) -> tuple[pa.RecordBatch, Census]:
        """Takes normalised UTF-8 texts, or token ids if `kind` says so."""
        config, batch = self._config, DocumentBatch(documents, kind, self._config, self._source_numbers)
        census = batch.census
        by_lines = makes_pairs(config) and (
            kind.plain if config.sentences is None else config.sentences == "lines"
        )
        batch.drop(list(self._exclusions.unwanted(documents, public_ids(batch.identities), kind)))
        pieces = (
            self._sentences(batch.documents, by_lines, census)
            if makes_pairs(config)
            else self._sequences(batch.documents, kind, census)
        )
        lengths = sum_within(pieces.lengths, pieces.counts)
        keep = batch.drop_by_length(lengths)
        pieces = pieces if keep.all() else pieces.of_documents(keep)

        high, low, sources, in_validation = (
            np.repeat(values, pieces.counts)
            for values in (*batch.identities.T, batch.sources, batch.in_validation)
        )
        numbers, starts = count_within(pieces.counts), bounds_of(pieces.lengths)[:-1]
        keys = draw(draw(draw(purpose_key(config.seed, "shuffle"), high), low), numbers) >> ONE
        keys |= in_validation * np.uint64(VALIDATION_BIT)
        block = make_block(
            {
                "source": sources.view(np.uint64),
                "key": keys,
                "identity_high": high,
                "identity_low": low,
                "number": numbers,
                "by_lines": np.full(len(keys), by_lines, np.uint8),
                "offset": starts - starts[np.arange(len(keys)) - numbers],
                "copies": np.ones(len(keys), np.int64),
                "sentence_lengths": ragged(pieces.sentence_lengths.astype(np.uint32), pieces.sentence_counts),
                "tokens": ragged(pieces.tokens, pieces.lengths),
            }
        )
        if not pieces.lengths.all():
            block = block.filter(pieces.lengths > 0)

        self._count(batch, kind, pieces, lengths[keep])
        for split, belongs in (("train", ~in_validation), ("validation", in_validation)):
            census.tokens[split] = int(pieces.lengths[belongs].sum())
            census.pieces[split] = int(np.count_nonzero(belongs))
        # Another version of the library may give a piece other ids, but as many.
        digests = draw(keys ^ purpose_key(0, library_version()), pieces.lengths * 2 + by_lines)
        census.digest = int(digests.sum())
        batch.count_by_source("pieces", pieces.counts)
        batch.count_by_source("digest", sum_within(digests.view(np.int64), pieces.counts))
        if makes_pairs(config):
            census.reserve = choose_reserve([self._openings(block)])
            room = config.max_seq_length - self._vocabulary.frame.size
            census.tally.counts.update(count_unfit(pieces.sentence_lengths, pieces.sentence_counts, room))
        for doubt in self._tokenizer.doubts:
            census.tally.doubt(doubt)
        return block, census

    def _sequences(self, documents: list[bytes], kind: TextKind, census: Census) -> _Pieces:
        if kind.has_ids:
            tokens = np.frombuffer(b"".join(documents), np.int32).astype(token_dtype(self._vocabulary.size))
            lengths = lengths_of(documents) // 4
        else:
            tokens, lengths = self._encoder.encode(documents, census.tally)
        room = self._config.max_seq_length - self._vocabulary.frame.size
        piece_lengths, counts = cut_sequences(tokens, lengths, room, self._word_flags)
        return _Pieces(tokens, piece_lengths, counts, np.empty(0, np.int64), np.zeros_like(piece_lengths))

    def _sentences(self, documents: list[bytes], by_lines: bool, census: Census) -> _Pieces:
        texts = [piece_texts(document, self._config) for document in documents]
        pieces = [text for parts in texts for text in parts]
        if by_lines:
            tokens, lengths, found = self._encoder.encode_lines(pieces, census.tally)
        else:
            by_piece = [split_sentences(text) for text in pieces]
            # Sentences get joined, so each needs the space that byte-level BPE keeps in its first token.
            space = b" " if self._encoder.is_byte_level else b""
            sentences = [space + sentence for piece in by_piece for sentence in piece]
            tokens, lengths = self._encoder.encode(sentences, census.tally)
            found = lengths_of(by_piece)
        counts = lengths_of(texts)
        return _Pieces(
            tokens, sum_within(lengths, found), counts, lengths[lengths > 0], sum_within(lengths > 0, found)
        )

    def _count(self, batch: DocumentBatch, kind: TextKind, pieces: _Pieces, lengths: Int64s) -> None:
        """`lengths` are the documents'."""
        if kind.has_ids:
            batch.take_samples(
                lambda ids: self._decoder.text(np.frombuffer(ids[:512], np.int32)).strip().encode()
            )
        else:
            batch.take_samples(lambda text: text)
            self._losses.count(batch.documents, batch.census.tally)
            batch.census.tally.counts[TOKENIZED_WITH + library_version()] += len(lengths)
        batch.count("in.documents", np.ones_like(lengths))
        batch.count("in.sentences", sum_within(pieces.sentence_counts, pieces.counts))
        text_bytes = lengths_of(batch.documents)
        batch.count("in.text_bytes", text_bytes)
        batch.count("in.tokens", lengths)
        if (unknown_id := self._vocabulary.special_ids.unk) is not None:
            self._count_unknown(batch, kind, pieces.tokens, bounds_of(lengths), text_bytes, unknown_id)
        powers = np.frexp(lengths)[1]
        for power in np.flatnonzero(np.bincount(powers)).tolist():
            name = f"documents_by_tokens.{2 ** (power - 1)}" if power else "dropped.documents_without_tokens"
            batch.count(name, powers == power)

    def _count_unknown(
        self,
        batch: DocumentBatch,
        kind: TextKind,
        tokens: Tokens,
        bounds: Int64s,
        text_bytes: Int64s,
        unknown_id: int,
    ) -> None:
        unknown = np.diff(np.flatnonzero(tokens == unknown_id).searchsorted(bounds))
        batch.count("in.unknown_tokens", unknown)
        sizes = 4 * unknown
        if unknown.any() and not kind.has_ids:
            sizes = self._unknown_text.sizes(batch.documents, tokens, bounds, unknown)
        batch.count(UNKNOWN_BYTES, sizes)
        # An example is slow to find. A corpus that is refused has a document that would be refused alone.
        if len(places := np.flatnonzero(sizes > MOST_UNKNOWN * text_bytes)):
            first = places[batch.identities[places, 0].argmin()]
            example = (
                "" if kind.has_ids else unknown_example(batch.documents[first], self._encoder, unknown_id)
            )
            remedy = example and self._unknown_text.remedy(example, self._encoder)
            batch.census.tally.unknown_example = int(batch.identities[first, 0]), example, remedy

    def _openings(self, block: pa.RecordBatch) -> pa.RecordBatch:
        """The first few rows' worth of the documents that may be among the lowest keys of their split."""
        firsts = np.flatnonzero(column(block, "offset") == 0)
        sources, keys = column(block, "source")[firsts], column(block, "key")[firsts]
        order = np.lexsort([keys, sources])
        chosen = block.take(firsts[order[lowest_keys(sources[order], keys[order])]])

        limit = 4 * self._config.max_seq_length
        tokens, token_bounds = ragged_column(chosen, "tokens", token_dtype(self._vocabulary.size))
        sentence_lengths, sentence_bounds = ragged_column(chosen, "sentence_lengths", np.uint32)
        lengths, found = np.diff(token_bounds), np.diff(sentence_bounds)
        room_left = limit - bounds_of(sentence_lengths)[:-1] + np.repeat(token_bounds[:-1], found)
        kept_lengths = np.minimum(sentence_lengths, room_left)[room_left > 0].astype(np.uint32)
        columns = {name: chosen.column(name) for name in chosen.schema.names}
        columns["sentence_lengths"] = ragged(kept_lengths, sum_within(room_left > 0, found))
        columns["tokens"] = ragged(tokens[count_within(lengths) < limit], np.minimum(lengths, limit))
        return make_block(columns)
