"""Fetches a tokenizer's files from the Hugging Face hub, and tells a missing file from a failed request."""

import logging
import re
from pathlib import Path

from maskmill.schemas.doubts import Doubt
from maskmill.schemas.errors import MaskmillError, UsageError

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\w[\w./-]*)?")
#: In the order of fetching: once config.json is in the cache, the others have been asked for.
SETTINGS_FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "config.json")


class HubFiles:
    """A cached copy is used without asking the hub, so a rerun gets the same tokenizer, and offline too."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._repository, _, revision = name.partition("@")
        self._revision = revision or None
        self._is_usable = self._is_known("tokenizer_config.json") and bool(
            self._cached("tokenizer.json")
            or (self._is_known("tokenizer.json") and self._cached("vocab.txt"))
            or (
                self._is_known("tokenizer.json") and self._cached("vocab.json") and self._cached("merges.txt")
            )
        )
        # A mirror of the hub may leave no record of absent files. A tokenizer.json makes two of them redundant.
        required = ("config.json",) if self._cached("tokenizer.json") else SETTINGS_FILES
        self._asks = not (self._is_usable and all(map(self._is_known, required)))
        self._failure: str | None = None

    def read(self, file: str) -> bytes | None:
        path = self._download(file) if self._asks else self._cached(file)
        return Path(path).read_bytes() if path else None

    def doubts(self) -> tuple[Doubt, ...]:
        if not self._failure:
            return ()
        unknown = ", ".join(file for file in SETTINGS_FILES if not self._is_known(file))
        problem = (
            f"the hub did not answer ({self._failure}), and the cached copy of {self._name} lacks {unknown}, "
            "which can change the ids"
        )
        return (Doubt(problem, "try again when the hub answers", "tokenizer-settings"),)

    def _look_up(self, file: str) -> object:
        from huggingface_hub import try_to_load_from_cache

        try:
            return try_to_load_from_cache(self._repository, file, revision=self._revision)
        except ValueError:
            raise UsageError(
                f"--tokenizer {self._name} is neither a path nor a valid hub name; check it"
            ) from None

    def _is_known(self, file: str) -> bool:
        """Whether the cache holds the file, or a record that the hub has no such file."""
        return self._look_up(file) is not None

    def _cached(self, file: str) -> str | None:
        path = self._look_up(file)
        return path if isinstance(path, str) else None

    def _download(self, file: str) -> str | None:
        from huggingface_hub import constants, errors, hf_hub_download

        name, hub_log = self._name, logging.getLogger("huggingface_hub")
        level = hub_log.level
        hub_log.setLevel(logging.ERROR)  # most repositories lack one of the files that we ask for
        try:
            return str(hf_hub_download(self._repository, file, revision=self._revision))
        except errors.RevisionNotFoundError:
            raise UsageError(
                f"--tokenizer {name}: the hub has no such revision; name a branch, tag or commit after the @"
            ) from None
        except Exception as error:  # its HTTP client's errors share no base class across versions
            cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
            status = getattr(getattr(cause, "response", None), "status_code", None)
            if status == 404 and not isinstance(error, errors.RepositoryNotFoundError):
                return None
            failure = f"HTTP {status}" if status else type(cause).__name__
            if self._is_usable:
                self._asks, self._failure = False, None if constants.HF_HUB_OFFLINE else failure
                return self._cached(file)
            login = "log in with `hf auth login` or set HF_TOKEN"
            if isinstance(error, errors.GatedRepoError):
                raise UsageError(
                    f"--tokenizer {name} is gated; ask for access on its page on the hub, then {login}"
                ) from None
            if status in (401, 403, 404):
                raise UsageError(
                    f"--tokenizer {name} is not a path, and the hub doesn't know it or refuses access "
                    f"({failure}); check the name, and for a private model {login}"
                ) from None
            raise MaskmillError(
                f"--tokenizer {name} is not a path, and its {file} could not be fetched from the hub "
                f"({failure}); check the network and HF_HUB_OFFLINE and try again, or give a local folder"
            ) from None
        finally:
            hub_log.setLevel(level)
