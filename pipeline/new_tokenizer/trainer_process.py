"""Runs trainer.py in a process of its own, where Ctrl-C can stop the library and its version can differ.

tokenizers 1.0 has no trainers. With it, that process uses a copy of 0.23, which pip fetches once into
maskmill's cache. The user's environment stays as it is.
"""

import importlib.util
import json
import os
import pickle
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from maskmill.pipeline.console.progress import say
from maskmill.schemas.errors import MaskmillError
from maskmill.transforms.tokenize.encoding.library import library_version

_WITH_TRAINERS = "tokenizers==0.23.3"


def trainer_environment() -> dict[str, str]:
    """The environment variables with which `import tokenizers` finds trainers."""
    if importlib.util.find_spec("tokenizers.trainers"):
        return dict(os.environ)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "maskmill"
    folder = cache / f"{_WITH_TRAINERS.replace('==', '-')}-{sysconfig.get_platform()}"
    if not (folder / "tokenizers").is_dir():
        _fetch(folder)
    paths = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def _fetch(folder: Path) -> None:
    say(
        f"tokenizers {library_version()} can't train, so pip is fetching {_WITH_TRAINERS} into {folder}, once."
    )
    install = ["pip", "install", "--no-deps", "--only-binary=:all:", _WITH_TRAINERS, "--target"]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        new = Path(scratch, "new")
        done = subprocess.run([sys.executable, "-P", "-m", *install, new], capture_output=True, text=True)
        if done.returncode:
            raise MaskmillError(
                f"pip can't fetch the trainers ({_last_line(done.stderr)}); run pip install 'tokenizers<1', "
                f"or to keep 1.x, {shlex.join([*install, str(folder)])}"
            )
        if not (folder / "tokenizers").is_dir():  # another run may have finished first
            new.rename(folder)


def run_trainer(environment: dict[str, str], *arguments: object) -> dict[str, Any]:
    """Takes the arguments of trainer.py's `train`."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("trainer.py"))]
    done = subprocess.run(command, input=pickle.dumps(arguments), stdout=subprocess.PIPE, env=environment)
    if done.returncode:
        cause = (
            _last_line(done.stdout.decode(errors="replace")) or "it was killed, perhaps for lack of memory"
        )
        raise MaskmillError(
            f"the tokenizers library's trainer failed ({cause}); try a lower --sample-bytes, or another --like"
        )
    model: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return model


def _last_line(text: str) -> str:
    return "".join(text.strip().splitlines()[-1:])
