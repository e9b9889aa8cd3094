"""What `maskmill train` is asked for. It needs no torch, so that `--help` is instant."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from maskmill.schemas.arguments import real_number, whole_number
from maskmill.schemas.errors import UsageError


class Size(NamedTuple):
    layers: int
    hidden: int
    learning_rate: float
    batch_tokens: int


#: Only `tiny`'s settings have had a whole run, so the others' learning rates are a start.
SIZES = {
    "tiny": Size(2, 128, 3e-3, 2**12),
    "mini": Size(4, 256, 1.5e-3, 2**14),
    "small": Size(6, 512, 8e-4, 2**16),
    "base": Size(12, 768, 4e-4, 2**18),
    "large": Size(24, 1024, 2e-4, 2**19),
}
NEW_MODELS = ("modernbert", "bert")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """The fields are the command's options. None asks for the default."""

    pretrained: str | None = None  # --from
    new: str | None = None
    size: str | None = None
    transfer_vocabulary: bool | None = None
    diffusion: bool = False
    steps: int | None = None
    passes: float | None = None
    batch_tokens: int | None = None
    learning_rate: float | None = None
    seed: int = 42
    #: Of the loader, and for `TrainingArguments`.
    loading: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if (self.pretrained is None) == (self.new is None):
            raise UsageError("give either --from MODEL, to adapt a pretrained model, or --new modernbert")
        for name, choices in (("new", NEW_MODELS), ("size", tuple(SIZES))):
            if (value := getattr(self, name)) not in (None, *choices):
                raise UsageError(f"--{name} can't be {value!r}; give one of {', '.join(choices)}")
        if not isinstance(self.pretrained, str | None) or not {self.transfer_vocabulary, self.diffusion} <= {
            True,
            False,
            None,
        }:
            raise UsageError(
                "--from takes a model's name, and --transfer-vocabulary and --diffusion true or false"
            )
        if self.size and not self.new:
            raise UsageError("--size is for a --new model; leave it out")
        if self.transfer_vocabulary is not None and self.new:
            raise UsageError("--transfer-vocabulary is for a model --from a checkpoint; leave it out")
        if self.steps is not None and self.passes is not None:
            raise UsageError("--steps and --passes both give the run's length; give one")
        whole_number("--seed", self.seed, low=0)
        for name in ("steps", "batch_tokens", "passes", "learning_rate"):
            if (value := getattr(self, name)) is None:
                continue
            if name in ("steps", "batch_tokens"):
                whole_number(f"--{name.replace('_', '-')}", value, low=1)
            else:
                real_number(f"--{name.replace('_', '-')}", value, may_be_zero=False)

    @property
    def size_name(self) -> str:
        return self.size or "mini"

    @property
    def fixed(self) -> dict[str, Any]:
        """What a resumed run can't change, by option."""
        return {
            "--from": self.pretrained,
            "--new": self.new,
            "--size": self.new and self.size_name,
            "--transfer-vocabulary": self.transfer_vocabulary,
            "--diffusion": self.diffusion,
            "--learning-rate": self.learning_rate,
            "--seed": self.seed,
        }
