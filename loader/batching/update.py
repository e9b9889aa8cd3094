"""A step in several batches, for gradient accumulation."""

import dataclasses
from collections.abc import Iterator

from maskmill.loader.models.form import Batch, Form


@dataclasses.dataclass(frozen=True)
class Update:
    """A loop over it gives the batches. Each gets its attention mask only then, as those are large."""

    form: Form
    parts: list[Batch]
    #: What the loss is divided by: this rank's predictions or, for diffusion, the tokens that could be masked.
    targets: int
    #: This rank's, without padding.
    tokens: int

    def __len__(self) -> int:
        return len(self.parts)

    def __iter__(self) -> Iterator[Batch]:
        return (self.form.on_device(dict(part)) for part in self.parts)
