"""Errors meant for users. Each message is one line that gives the cause and the remedy."""


class MaskmillError(Exception):
    """A job failed. The command line prints the message alone and exits with `exit_status`."""

    exit_status = 1


class DataError(MaskmillError, ValueError):
    """The corpus, a dataset or a saved state is broken, or can't give what was asked for."""


class UsageError(MaskmillError, ValueError):
    """The call is wrong: an impossible option, or a path that names nothing."""

    exit_status = 2
