"""`Tokenize`: documents to blocks of token ids."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa

from maskmill.schemas.config import Config, keyword_errors
from maskmill.schemas.errors import DataError, MaskmillError
from maskmill.schemas.tally import Tally
from maskmill.transforms.read import TextKind, normalise, read_with_places
from maskmill.transforms.read.transform import Documents, Reading
from maskmill.transforms.runtime.context import site_of
from maskmill.transforms.runtime.elements import ConfiguredTransform, LazyCoder, count
from maskmill.transforms.runtime.site import Parcel, Site
from maskmill.transforms.tokenize.batching import DocumentBatcher
from maskmill.transforms.tokenize.blocks import BlockMerger
from maskmill.transforms.tokenize.census import Census, sum_censuses
from maskmill.transforms.tokenize.encoding.comparison import DifferentIds
from maskmill.transforms.tokenize.encoding.library import use_one_thread
from maskmill.transforms.tokenize.filters import Exclusions, load_exclusions
from maskmill.transforms.tokenize.pieces import DocumentTokenizer
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer, load_tokenizer


@dataclasses.dataclass(frozen=True)
class TokenBlock:
    """The token ids of many documents, on their way from `Tokenize` to `Shuffle`. Its content is private."""

    _block: pa.RecordBatch
    _census: Census
    _config: Config
    _ends_task: str | None


beam.coders.registry.register_coder(TokenBlock, LazyCoder)


@beam.typehints.with_output_types(TokenBlock)
class Tokenize(ConfiguredTransform):
    """`PCollection[str]`, one document an element, or `PCollection[Documents]`, to `PCollection[TokenBlock]`.

    The tokenizer is loaded here, where the pipeline is built, and travels to the workers with it.
    """

    @keyword_errors()
    def expand(self, documents: beam.PCollection[str | Documents]) -> beam.PCollection[TokenBlock]:
        config = self._config
        tokenizer, exclusions = load_tokenizer(config), load_exclusions(config)
        if not documents.windowing.is_default():  # a dataset is one whole, whatever its documents' times
            documents |= "OneWindow" >> beam.WindowInto(beam.window.GlobalWindows())
        return tokenize_documents(documents, config, tokenizer, exclusions, site_of(documents.pipeline))


def tokenize_documents(
    documents: beam.PCollection[str | Documents],
    config: Config,
    tokenizer: Tokenizer,
    exclusions: Exclusions,
    site: Site,
) -> beam.PCollection[TokenBlock]:
    tokenize = _TokenizeFn(config, Parcel((tokenizer, config, exclusions), site.shared_folder), site)
    return documents | "Blocks" >> beam.ParDo(tokenize).with_output_types(TokenBlock)


@beam.typehints.with_input_types(str | Documents | None)
class _TokenizeFn(beam.DoFn):  # type: ignore[misc]
    def __init__(self, config: Config, arguments: Parcel, site: Site) -> None:
        super().__init__()
        self._config, self._arguments, self._site, self._monitor = config, arguments, site, site.monitor
        self._loaded: DocumentTokenizer | None = None

    def setup(self) -> None:
        if self._site.fills_cores:
            use_one_thread()

    def start_bundle(self) -> None:
        self._batcher, self._merger = DocumentBatcher(), BlockMerger()
        self._census = Census()
        self._cleaning = Tally()
        self._readings: list[Reading] = []  # of the documents in the batcher, and earlier ones

    def process(self, element: Any) -> Iterator[TokenBlock]:
        ended_task = None
        if isinstance(element, Documents):
            documents, kind, ended_task = element._utf8, element._kind, element._ends_task
            self._census.tally.add(element._tally)
            if element._reading and element._reading not in self._readings[-1:]:
                self._readings.append(element._reading)
        elif element is None or isinstance(element, str):
            document = normalise(element, self._cleaning, self._config.normalize)
            documents, kind = [document] if document else [], TextKind()
        else:
            raise DataError(
                f"Tokenize got a {type(element).__name__}; map your records to their text (str) first"
            )
        self._tokenize(self._batcher.add(documents, kind))
        if ended_task:  # a block holds the text of one task only, so that a rerun can keep it
            self._tokenize(self._batcher.finish())
            self._readings.clear()
        if ended_task or self._merger.is_full:
            yield self._take_block(ended_task)

    def finish_bundle(self) -> Iterator[Any]:
        self._tokenize(self._batcher.finish())
        count(self._cleaning)
        self._census.tally.add(self._cleaning)
        if self._site.deals_once:  # there is no other bundle, and the next steps can use the memory
            self._loaded = None
            pa.system_memory_pool().release_unused()  # or malloc keeps it: 330 MB for XLM-R
        if self._census != Census():
            yield beam.window.GlobalWindows.windowed_value(self._take_block(None))

    def _tokenize(self, batches: Iterable[tuple[list[bytes], TextKind]]) -> None:
        for documents, kind in batches:
            with self._monitor.reporting_errors():
                self._loaded = self._loaded or DocumentTokenizer(*self._arguments.open())
                try:
                    block, census = self._loaded.tokenize(documents, kind)
                except DifferentIds as error:
                    # A sentence may have gained a space.
                    document = min((d for d in documents if error.text.strip() in d), key=len)
                    raise MaskmillError(f"{_place_of(document, self._readings)}: {error.message}") from None
                count(census.tally)
                self._merger.add(block)
                self._census = sum_censuses([self._census, census])

    def _take_block(self, ended_task: str | None) -> TokenBlock:
        census, self._census = self._census, Census()
        return TokenBlock(self._merger.finish(), census, self._config, ended_task)


def _place_of(document: bytes, readings: list[Reading]) -> str:
    """Documents travel without their places, so this reads their files again."""
    for reading in ((file_slice, config) for slices, config in reversed(readings) for file_slice in slices):
        with contextlib.suppress(DataError):
            for documents, place_of in read_with_places(*reading):
                if document in documents:
                    file, line, member = place_of(documents.index(document))
                    return ", ".join(filter(None, [file, member, f"the document at line or row {line}"]))
    return f"the document that starts with {document[:100].decode(errors='ignore')!r}"
