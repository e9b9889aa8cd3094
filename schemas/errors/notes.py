"""Facts that a user may want to know, although the result is right."""

import logging


def note(fact: str) -> None:
    """Goes to standard error, unless the program has set up the `maskmill` logger."""
    logging.getLogger("maskmill").warning("maskmill: note: %s", fact)
