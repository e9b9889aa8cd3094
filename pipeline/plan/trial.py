"""Runs a build's own steps on a sample, keeping nothing but the counts and the CPU time."""

import dataclasses
import functools
import itertools
import math
import os
import random
import time
from collections import Counter
from collections.abc import Iterator

import pyarrow as pa

from maskmill.pipeline.plan.corpus_sample import SampledText
from maskmill.schemas.config import Config, makes_pairs
from maskmill.schemas.tally import Tally
from maskmill.transforms.mask.masked_shard import masked_batches
from maskmill.transforms.pack.assemble import assemble_rows
from maskmill.transforms.read import TextKind
from maskmill.transforms.read.streams.cleaning import sourced
from maskmill.transforms.shuffle.layout import ShardPlan
from maskmill.transforms.shuffle.shuffled_shard import ShardInfo
from maskmill.transforms.tokenize.batching import DocumentBatcher
from maskmill.transforms.tokenize.blocks import encode_block, key_range, merge_blocks
from maskmill.transforms.tokenize.census import Census, sum_censuses
from maskmill.transforms.tokenize.encoding.cache import MAX_WORDS
from maskmill.transforms.tokenize.encoding.encoder import Encoder
from maskmill.transforms.tokenize.filters import Exclusions
from maskmill.transforms.tokenize.pieces import DocumentTokenizer
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer, Vocabulary
from maskmill.transforms.write.shard_file import write_shard_file

#: Pairs are drawn for as many dupes as fit in so many tokens of text.
_PAIRED_TOKENS = 2**22
_REPEATED_BYTES = 2**20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tokenized:
    block: pa.RecordBatch
    census: Census
    run_bytes: int
    loading_seconds: float
    known_word_seconds: float  # what the sample would take if the cache held all its words
    new_word_seconds: float  # and what it took beyond that
    words: int  # distinct ones
    word_growth: float  # Heaps' law: they grow as the text to this power

    def seconds_for(self, samples: float) -> float:
        """The CPU time of one worker for that many times the sample."""
        per_cache = math.exp(min(50, math.log(max(1, MAX_WORDS / self.words)) / self.word_growth))
        caches, rest = divmod(samples, per_cache)
        new_words = caches * per_cache**self.word_growth + rest**self.word_growth
        return float(self.known_word_seconds * samples + self.new_word_seconds * new_words)


@dataclasses.dataclass(frozen=True)
class Stored:
    counts: Counter[str]  # as a build's tally has them, and "<split>.bytes"
    seconds: float


def tokenize_sample(
    texts: list[SampledText], tokenizer: Tokenizer, config: Config, exclusions: Exclusions
) -> Tokenized:
    started = time.process_time()
    encoder = Encoder(
        tokenizer, fast_path=config.fast_path
    )  # the worker shares its tables for as long as it lives
    encoder.warm_up()
    worker = DocumentTokenizer(tokenizer, config, exclusions)
    loading_seconds = time.process_time() - started
    worker.tokenize([sourced(b"Loads the kernels.", "")], TextKind())
    texts = random.Random(0).sample(texts, len(texts))

    started = time.process_time()
    results = list(itertools.starmap(worker.tokenize, _batches(texts)))
    block = merge_blocks([block for block, _ in results])
    run_bytes = len(encode_block(block))
    seconds = time.process_time() - started

    size, repeated, repeated_size = sum(len(text.content) for text in texts), [], 0
    for text in texts:
        if repeated_size < _REPEATED_BYTES:
            repeated.append(text)
            repeated_size += len(text.content)
    started = time.process_time()
    encode_block(merge_blocks([worker.tokenize(*batch)[0] for batch in _batches(repeated)]))
    known_word_seconds = min(seconds, (time.process_time() - started) * size / max(1, repeated_size))

    words = {word for text in repeated for word in text.content.split()}
    early_words = len(words)
    words.update(word for text in texts[len(repeated) :] for word in text.content.split())
    growth = (
        math.log(len(words) / early_words) / math.log(size / repeated_size) if size > repeated_size else 1
    )
    return Tokenized(
        block=block,
        census=sum_censuses(census for _, census in results),
        run_bytes=run_bytes,
        loading_seconds=loading_seconds,
        known_word_seconds=known_word_seconds,
        new_word_seconds=seconds - known_word_seconds,
        words=max(1, len(words)),
        word_growth=min(1, max(0.1, growth)),
    )


def store_sample(
    tokenized: Tokenized,
    plan: ShardPlan,
    reserve: bytes,
    vocabulary: Vocabulary,
    config: Config,
    weights: dict[int, float],
) -> Stored:
    """Makes the shard of a plan. For pairs it may draw only some dupes, and then counts the rest as alike."""
    dupes = config.dupe_factor
    if makes_pairs(config) and plan.split == "train":
        dupes = min(dupes, max(1, _PAIRED_TOKENS // max(1, tokenized.census.tokens["train"])))
    scale, config = config.dupe_factor / dupes if dupes else 1, dataclasses.replace(config, dupe_factor=dupes)

    tally, started = Tally(), time.process_time()
    info = ShardInfo(
        split=plan.split, number=0, config=config, vocabulary=vocabulary, content="", input_tally=Tally()
    )
    read = functools.partial(key_range, tokenized.block)
    rows = assemble_rows(plan, read, reserve, vocabulary, config, tally)
    for _, batches in itertools.groupby(masked_batches(info, rows, tally, weights), lambda batch: batch.part):
        with open(os.devnull, "wb") as file:
            shard, _index = write_shard_file(file, info, batches)
        tally.counts.update({f"{plan.split}.bytes": shard.bytes, f"{plan.split}.shards": 1})
    once = ("documents", "text_tokens", "duplicate_tokens", "shards")
    counts = {name: n if name.endswith(once) else round(n * scale) for name, n in tally.counts.items()}
    return Stored(Counter(counts), (time.process_time() - started) * scale)


def _batches(texts: list[SampledText]) -> Iterator[tuple[list[bytes], TextKind]]:
    batcher = DocumentBatcher()
    for some in (texts[start : start + 64] for start in range(0, len(texts), 64)):
        for kind in sorted({text.kind for text in some}):
            yield from batcher.add([text.content for text in some if text.kind == kind], kind)
    yield from batcher.finish()
