"""Imports Beam, which takes about a second, only when a command needs it, and undoes what it does to the process."""

import contextlib
import gc
import logging
import random
import sys
from collections.abc import Iterator

# Beam imports the client of each service that it has a connector for, and does without those that are missing.
_CLIENTS = (
    "apache_beam.io.gcp.bigquery",
    "apitools",
    "azure",
    "boto3",
    "bson",
    "google.api_core",
    "google.auth",
    "google.cloud",
    "hdfs",
)


def import_beam(*, with_connectors: bool = True) -> None:
    """Without connectors it is quicker, but Beam's own I/O to cloud services stays off for the whole process."""
    if "apache_beam" in sys.modules:
        return

    def is_relevant(record: logging.LogRecord) -> bool:
        return not any(client in str(record.msg).lower() for client in ("bigquery", "bson"))

    hidden = [name for name in _CLIENTS if not with_connectors and name not in sys.modules]
    loggers = [logging.root, logging.getLogger("apache_beam.io.mongodbio")]  # they warn of missing clients
    was_collecting = gc.isenabled()
    gc.disable()  # the import makes a great many objects and no garbage
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    for logger in loggers:
        logger.addFilter(is_relevant)
    try:
        with process_state_kept():
            import apache_beam  # noqa: F401
    finally:
        for logger in loggers:
            logger.removeFilter(is_relevant)
        for name in hidden:
            del sys.modules[name]
        if was_collecting:
            # Marks those objects as old, or the next collection would visit all.
            if not gc.get_freeze_count():
                gc.freeze()
                gc.unfreeze()
            gc.enable()


@contextlib.contextmanager
def process_state_kept() -> Iterator[None]:
    """Beam draws from `random`, and gives the root logger a handler, which would disable the caller's `basicConfig`."""
    state, placeholder = random.getstate(), logging.StreamHandler()
    if not logging.root.handlers:  # Beam leaves a logger alone if it has a handler
        logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)
        random.setstate(state)
