"""Like `pytest.warns`, for the notes of the loader and the trainer."""

import contextlib
import logging
import logging.handlers
import re


@contextlib.contextmanager
def noted(match):
    handler, logger = logging.handlers.BufferingHandler(1000), logging.getLogger("maskmill")
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
    notes = [record.getMessage() for record in handler.buffer]
    assert any(re.search(match, note) for note in notes), notes
