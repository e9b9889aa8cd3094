"""`report`: one self-contained HTML page about a dataset."""

import dataclasses
import os
from typing import Any

from maskmill.pipeline.report.examples import pick_examples
from maskmill.pipeline.report.histograms import histograms
from maskmill.pipeline.report.inspect import inspection_json
from maskmill.pipeline.report.page import render_page
from maskmill.pipeline.verify.dataset_reader import DatasetReader
from maskmill.schemas import storage
from maskmill.schemas.errors import MaskmillError, UsageError
from maskmill.schemas.manifest import MANIFEST_NAME, stored_files
from maskmill.transforms.tokenize.tokenizer.decoder import TokenDecoder

_EXAMPLES = 4
_OWN_MARK = b'<meta name="generator" content="maskmill">'  # near the start of page.html


def write_report(folder: str, output: str | None) -> dict[str, Any]:
    """Returns the page's location and its content as JSON values."""
    dataset = DatasetReader.open(folder)
    manifest, location = dataset.manifest, storage.absolute("report.html" if output is None else output)
    plots, decoder = histograms(dataset), TokenDecoder(dataset.definition())
    examples = pick_examples(dataset, "train", 0, count=_EXAMPLES)
    page = render_page(dataset.folder.rsplit("/", 1)[-1], manifest, plots, examples, decoder)
    try:
        _check_output(dataset, _real(location), is_chosen=output is not None)
        storage.write_bytes(_real(location), page.encode())
    except OSError as error:
        cause = error.strerror or error
        raise MaskmillError(f"{location} can't be written ({cause}); choose another --output") from None
    return {"output": location, **inspection_json(dataset, examples), "histograms": dataclasses.asdict(plots)}


def _real(location: str) -> str:
    return location if storage.is_remote(location) else os.path.realpath(location)


def _check_output(dataset: DatasetReader, location: str, *, is_chosen: bool) -> None:
    folder = _real(dataset.folder)
    own = (MANIFEST_NAME, *(file.path for file in stored_files(dataset.manifest)))
    if any(location == _real(storage.join(folder, path)) for path in own):
        raise UsageError(f"{location} is a file of the dataset; choose another --output")
    if os.path.exists(location) and not os.path.isfile(location):
        raise UsageError(f"{location} is not a plain file; give --output a name such as report.html")
    if is_chosen:
        return
    if location.startswith(f"{folder}/"):
        raise UsageError("the current folder is inside the dataset; give --output a file outside it")
    if os.path.exists(location):
        with open(location, "rb") as file:
            if _OWN_MARK not in file.read(200):
                raise UsageError(
                    f"{location} exists and is not a maskmill report; give --output another name"
                )
