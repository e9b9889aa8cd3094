"""The one line for users who lack the `train` extra."""

import importlib.util

from maskmill.schemas.errors import UsageError


class MissingExtraError(UsageError, ImportError):
    """An import error in Python, and a line without a traceback on the command line."""


def require_train_extra() -> None:
    missing = [name for name in ("torch", "transformers", "accelerate") if not importlib.util.find_spec(name)]
    if missing:
        raise MissingExtraError(f'this needs {", ".join(missing)}; run: pip install "maskmill[train]"')
