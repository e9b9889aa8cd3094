"""A dataset or a mixture for Lightning (docs/training.md)."""

import functools
import os
import types
from collections.abc import Iterator, Mapping
from typing import Any

import lightning

from maskmill.loader import Loader, MixtureLoader
from maskmill.loader.mixture.sources import manifests_of
from maskmill.loader.models.form import Batch
from maskmill.schemas.manifest import shards_of
from maskmill.schemas.mixture import Mixture, is_mixture


class ShardDataModule(lightning.LightningDataModule):
    """Its position is in each checkpoint, and a resumed run goes on with the next row.

        trainer.fit(module, datamodule=ShardDataModule("shards", batch_size=32, model_config=config))

    `data` is a dataset's folder, a mixture or its TOML file, and `options` are `Loader`'s or `MixtureLoader`'s.
    """

    def __init__(self, data: Mixture | str | os.PathLike[str], **options: Any) -> None:
        super().__init__()
        self._data, self._options = data, options
        self._loader: Loader | MixtureLoader | None = None
        self._state: dict[str, Any] = {}  # for a loader that is yet to be made

    @property
    def loader(self) -> Loader | MixtureLoader:
        """Of the training data. It is made on first use, when the ranks are known."""
        if self._loader is None:
            kind = MixtureLoader if is_mixture(self._data) else Loader
            self._loader = kind(self._data, **self._place() | self._options)  # type: ignore[arg-type]
            if self._state:
                self.load_state_dict(self._state)
        return self._loader

    def _place(self) -> dict[str, Any]:
        if (trainer := self.trainer) is None:
            return {}
        ranks = getattr(trainer.strategy, "distributed_sampler_kwargs", None) or {
            "rank": 0,
            "num_replicas": 1,
        }
        return {
            "rank": ranks["rank"],
            "world_size": ranks["num_replicas"],
            "device": trainer.strategy.root_device,
        }

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.trainer is not None and not self.trainer.global_step:
            self._loader = None  # a new run; a checkpoint is loaded after this

    def teardown(self, stage: str) -> None:
        if self._loader is not None:
            self._loader.close()

    def state_dict(self) -> dict[str, Any]:
        return self.loader.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._state = dict(state_dict) if self._loader is None else {}
        if self._loader is not None:
            self._loader.load_state_dict(state_dict)

    def train_dataloader(self) -> "_Batches":
        return _Batches(self)

    def val_dataloader(self) -> Any:
        """A loader; for a mixture, one for each source by name. Sources without validation rows have none."""
        options: dict[str, Any] = self._place() | self._options | {"split": "validation"}
        sizes = options.pop("batch_size", 32), options.pop("batch_tokens", None)
        rows, tokens = (size(0) if callable(size) else size for size in sizes)

        def loader(folder: Any) -> Loader:
            width = manifests_of(folder)[1][0].config.max_seq_length
            return Loader(folder, batch_size=max(1, tokens // width) if tokens else rows, **options)

        if isinstance(train := self.loader, MixtureLoader):
            return {name: loader(folder) for name, folder in train.validation_folders().items()}
        return loader(self._data) if shards_of(train.manifest, "validation") else []


class _Batches:
    """One stream through all epochs, from which Lightning takes `len` batches for each of its own.

    So no row depends on how Lightning counts, which after a resume varies with where the checkpoint was saved.
    """

    def __init__(self, module: ShardDataModule) -> None:
        self._module, self._loader = module, module.loader
        rows = (
            self._loader.first_batch_size
            if isinstance(self._loader, MixtureLoader)
            else self._loader.batch_size
        )
        self.batch_sampler = types.SimpleNamespace(batch_size=rows)  # the DeepSpeed strategy reads it

    def __len__(self) -> int:
        return self._length

    @functools.cached_property
    def _length(self) -> int:
        loader = self._loader
        if isinstance(loader, MixtureLoader):
            return len(loader)
        return loader.steps_in(0)  # always the same, although epochs of pairs differ a little

    def __iter__(self) -> Iterator[Batch]:
        while isinstance(self._loader, Loader):
            yield from self._loader
        yield from self._loader
        if self._module.trainer is not None:
            self._module.trainer.should_stop = True

    # Without these two, Lightning would warn that the position is lost.
    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(state)
