"""Finds the checkpoint that a run goes on from."""

import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from maskmill.schemas.errors import DataError
from maskmill.schemas.errors.notes import note

#: The loader's state, and under "run" what the trainer adds to it.
DATA_STATE = "loader-state.json"
#: `Trainer` writes it last, and only then deletes older checkpoints.
TRAINER_STATE = "trainer_state.json"
#: Patterns of which a checkpoint needs one each. DeepSpeed keeps all in `global_step*`.
_NEEDED = {
    "weights": ("*.safetensors", "pytorch_model*", "global_step*", "*/adapter_model.*"),
    "optimizer": ("optimizer*", "global_step*"),
    "scheduler": ("scheduler.pt", "global_step*"),
}


def checkpoints_in(folder: str | os.PathLike[str]) -> list[Path]:
    """The latest first."""
    found = [path for path in Path(folder).glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(found, key=lambda path: -int(path.name.partition("-")[2]))


def whole_checkpoint(given: str | os.PathLike[str] | bool, output_dir: str) -> Path | None:
    """The one given, where True is the last. If the last is half-written, the one before, or None to start anew."""
    if isinstance(given, bool):
        if not (candidates := checkpoints_in(output_dir)):
            raise DataError(f"{output_dir} has no checkpoint; leave out resume_from_checkpoint for a new run")
    elif not (path := Path(given)).is_dir():
        raise DataError(
            f"{path} is no folder; give a checkpoint, or resume_from_checkpoint=True for the last"
        )
    elif (candidates := checkpoints_in(path.parent))[:1] != [path]:
        candidates = [path]
    faults: list[str] = []
    for candidate in candidates:
        if not (fault := _fault(candidate)):
            for passed_over in faults:
                note(f"{passed_over}, so the run goes on from {candidate.name}")
            return candidate
        faults.append(f"{candidate} {fault}")
    if candidates == checkpoints_in(output_dir) and not any(read_json(c / TRAINER_STATE) for c in candidates):
        note(f"{faults[0]}, and there is none before it, so the run starts anew")
        return None
    raise DataError(
        f"{faults[0]}, so no run can go on from it; to start one with its weights, use from_pretrained"
    )


def read_json(path: Path) -> Any:
    """None if the file is missing or cut short."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def _fault(folder: Path) -> str | None:
    if not read_json(folder / TRAINER_STATE):
        return "is half-written"
    if not read_json(folder / DATA_STATE):
        return f"has no {DATA_STATE} with the position in the data"
    for part, patterns in _NEEDED.items():
        if not any(any(folder.glob(pattern)) for pattern in patterns):
            return f"has no {part}"
    for file in folder.iterdir():
        if file.suffix in (".pt", ".pth") and not zipfile.is_zipfile(file):
            return f"has a half-written {file.name}"
        if file.suffix == ".safetensors":
            try:
                safe_open(file, "pt")
            except SafetensorError:
                return f"has a half-written {file.name}"
    return None
