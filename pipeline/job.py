"""What every task of one build shares."""

import dataclasses

from maskmill.schemas.config import Config
from maskmill.transforms.output.destination import Destination
from maskmill.transforms.tokenizer.loading import Tokenizer


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    config: Config
    tokenizer: Tokenizer
    destination: Destination
    #: The local folder for the shuffle's runs; None where the job reads no text.
    runs_folder: str | None
