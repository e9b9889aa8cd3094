"""Undoes what Beam does to the process that runs it."""

import contextlib
import logging
import random
from collections.abc import Iterator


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
