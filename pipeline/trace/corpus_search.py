"""Finds documents in a corpus by id. A dataset stores no paths, so this reads and hashes the corpus again."""

import functools
from collections import Counter
from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np

from maskmill.pipeline.console.progress import progress_bar
from maskmill.pipeline.runners.process_map import process_map
from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError
from maskmill.transforms.read import FileSlice, Place, read_with_places
from maskmill.transforms.read.files.workload import plan_workload, stored_bytes
from maskmill.transforms.tokenize.filters import identities_of, public_ids


class SearchResult(NamedTuple):
    places: dict[int, Place]  # by document id: of its first copy
    copies: Counter[int]
    errors: list[str]  # of the files that could not be read to their end


def search_corpus(inputs: Sequence[str], config: Config, ids: Set[int], workers: int) -> SearchResult:
    tasks = plan_workload(inputs, config, workers=workers).tasks
    search = functools.partial(_search, config=config, ids=ids)
    total = SearchResult({}, Counter(), [])
    with (
        progress_bar("Searching", sum(map(stored_bytes, tasks)), "B") as advance,
        process_map(min(workers, len(tasks))) as pooled,
    ):
        for task, result in zip(tasks, pooled(search, tasks), strict=True):
            total.places.update(result.places | total.places)
            total.copies.update(result.copies)
            total.errors.extend(result.errors)
            advance(stored_bytes(task))
    return total


def _search(task: tuple[FileSlice, ...], *, config: Config, ids: Set[int]) -> SearchResult:
    result, wanted = SearchResult({}, Counter(), []), np.fromiter(ids, np.int64)
    for file_slice in task:
        try:
            for documents, place_of in read_with_places(file_slice, config):
                batch_ids = public_ids(identities_of(documents))
                for index in np.flatnonzero(np.isin(batch_ids, wanted)).tolist():
                    if (document_id := int(batch_ids[index])) not in result.places:
                        result.places[document_id] = place_of(index)
                    result.copies[document_id] += 1
        except DataError as error:  # in a mixture's corpus, some files need another source's options
            result.errors.append(error.message)
    return result
