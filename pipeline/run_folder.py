"""The folder of `maskmill train`: which run it holds, and the shards that were built for that run."""

import dataclasses
import hashlib
import json
import os
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from maskmill.pipeline.console.progress import say
from maskmill.pipeline.console.sources import sources_lines
from maskmill.pipeline.console.summary import summary_lines
from maskmill.pipeline.runners.beam_import import import_beam
from maskmill.schemas import storage
from maskmill.schemas.config import Config, flag
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import Manifest, read_manifest, shards_of
from maskmill.schemas.mixture import Mixture, is_mixture

_RECORD, _SHARDS = "maskmill-run.json", "shards"
_OF_A_RUN = ("checkpoint-*", "config.json", "README.md", "tokenizer.json")
#: About so many stored bytes are held out, within these shares of the documents.
_VALIDATION_BYTES, _SMALLEST_SHARE, _LARGEST_SHARE = 2e6, 0.0001, 0.05
_SHARE_OF_FEW = 0.2  # if the usual share holds out no document


@dataclasses.dataclass(frozen=True, kw_only=True)
class Text:
    """What to build, and how."""

    inputs: list[str]
    validation: list[str]
    config: Config
    chooses_split: bool  # as the user gave no option for it
    workers: int | None
    temp_dir: str | None


def prepare(output: str, data: Text | str, fixed: Mapping[str, Any], *, overwrite: bool) -> Mixture | str:
    """Refuses to go on with another run, and builds text unless that is done. Returns what to train on.

    `fixed` are the options that a run can't change. Under torchrun, the other processes wait for the first.
    """
    folder, shards = Path(output), os.path.join(output, _SHARDS)
    if isinstance(data, Text):
        files, by = _files_of(data, output), data.config.sources_by
        identity = _identity(data, files)
        ready = Mixture(sources={by: os.path.join(shards, "*")}) if by else shards
    else:  # a mixture may get more phases, so only a checkpoint can tell whether it is the same
        ready, identity = data, {"input": "mixture" if is_mixture(data) else read_manifest(data).fingerprint}
    # As hashes, since the folder may be published.
    wanted = {"run": {name: _hash(value) for name, value in fixed.items()}, "data": identity}
    if os.environ.get("RANK", "0") != "0":
        while _read(folder) != wanted:  # not at a barrier, which would time out during a long build
            time.sleep(0.2)
        return ready

    found, checkpoints = _read(folder), list(folder.glob("checkpoint-*"))
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"--output {output} is a file; give a folder")
    replaced = [*_OF_A_RUN, *[_SHARDS] * isinstance(data, Text)]
    if found is None and not overwrite and any(any(folder.glob(name)) for name in replaced):
        raise UsageError(
            f"{output} has files that this run would replace; give another --output, or add --overwrite"
        )
    if found != wanted:
        if found is not None and not overwrite and (checkpoints or (folder / "config.json").exists()):
            before, now = found["run"] | found["data"], wanted["run"] | identity
            change = next((name for name in (*before, *now) if before.get(name) != now.get(name)), "input")
            raise UsageError(
                f"{output} holds a run with another {change}; give the same command to resume it, "
                "another --output, or --overwrite to replace it"
            )
        folder.mkdir(parents=True, exist_ok=True)
        for checkpoint in checkpoints:
            shutil.rmtree(checkpoint)
        (folder / "config.json").unlink(missing_ok=True)  # so that the old model doesn't pass for this run's
        if isinstance(data, Text) and (found is None or found["data"] != identity):
            _write(folder, {"run": wanted["run"], "data": {}})
            _build(data, shards, sum(file.size for file in files))
        _write(folder, wanted)
    return ready


def _files_of(text: Text, output: str) -> list[storage.Entry]:
    from maskmill.transforms.read.files.listing import find_files

    groups = filter(None, [text.inputs, text.validation])
    return [file for paths in groups for file in find_files(paths, exclude=storage.absolute(output))[0]]


def _identity(text: Text, files: list[storage.Entry]) -> dict[str, str]:
    """Files go by name and size, so that a run can be moved to another machine with its input."""
    options = {
        flag(name): _hash(value)
        for name, value in vars(text.config).items()
        if name != "allow" and value is not None
    }
    listed = sorted((os.path.basename(file.location), file.size) for file in files)
    return {"input": _hash([listed, len(text.validation), text.chooses_split])} | options


def _build(text: Text, shards: str, stored_bytes: int) -> None:
    import_beam()  # quietly
    from maskmill.pipeline.building import run_build

    def built(config: Config) -> list[Manifest]:
        return run_build(
            text.inputs, shards, config, text.validation or None, text.workers, True, text.temp_dir, None
        ).shown

    def validates(manifests: list[Manifest]) -> bool:
        return any(shards_of(manifest, "validation") for manifest in manifests)

    def holding_out(share: float) -> Config:
        allow = [*(text.config.allow or ()), "empty-validation"]
        return dataclasses.replace(text.config, validation_fraction=share, allow=allow)

    share = float(
        f"{min(max(_VALIDATION_BYTES / max(1, stored_bytes), _SMALLEST_SHARE), _LARGEST_SHARE):.1g}"
    )
    if text.chooses_split:
        say(f"Holding out {share * 100:g}% of the documents for validation.")
    manifests = built(holding_out(share) if text.chooses_split else text.config)
    documents = sum(manifest.counts["train"].get("documents", 0) for manifest in manifests)
    if text.chooses_split and not validates(manifests) and documents > 2:
        say(f"The documents are few, so {_SHARE_OF_FEW:.0%} of them are held out.")
        manifests = built(holding_out(_SHARE_OF_FEW))
    if text.chooses_split and not validates(manifests):
        raise UsageError(
            "the text has too few documents to hold any out; give --validation-input, cut it up with --documents, "
            "or train without validation with --validation-fraction 0"
        )
    for line in [
        f"Built {shards}",
        *(sources_lines(manifests) if text.config.sources_by else summary_lines(manifests[0])),
    ]:
        for part in line.splitlines():
            say(part)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _read(folder: Path) -> Any:
    try:
        return json.loads((folder / _RECORD).read_bytes())
    except (OSError, ValueError):
        return None


def _write(folder: Path, record: object) -> None:
    storage.write_bytes(storage.absolute(folder / _RECORD), json.dumps(record, indent=1).encode())
