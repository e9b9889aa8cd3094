"""Gathers documents into batches large enough for array operations to pay."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from maskmill.transforms.read import TextKind

_BATCH_BYTES = 3 * 2**20
_BYTES_PER_DOCUMENT = 64  # what its bookkeeping weighs


class DocumentBatcher:
    """Each batch has documents of one kind."""

    def __init__(self) -> None:
        self._documents = defaultdict[TextKind, list[bytes]](list)
        self._bytes = Counter[TextKind]()

    def add(self, documents: list[bytes], kind: TextKind) -> Iterator[tuple[list[bytes], TextKind]]:
        """Yields a batch if these documents complete one."""
        self._documents[kind] += documents
        self._bytes[kind] += sum(map(len, documents)) + _BYTES_PER_DOCUMENT * len(documents)
        if self._bytes[kind] >= _BATCH_BYTES:
            yield self._take(kind)

    def finish(self) -> Iterator[tuple[list[bytes], TextKind]]:
        return iter([self._take(kind) for kind in sorted(self._documents) if self._documents[kind]])

    def _take(self, kind: TextKind) -> tuple[list[bytes], TextKind]:
        self._bytes[kind] = 0
        return self._documents.pop(kind), kind
