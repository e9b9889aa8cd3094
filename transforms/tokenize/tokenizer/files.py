"""Finds a tokenizer's files: on disk, in an object store, on the hub or in a tokenizer object."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from maskmill.schemas import storage
from maskmill.schemas.doubts import Doubt
from maskmill.schemas.errors import UsageError
from maskmill.schemas.tokenizer_object import TokenizerObject
from maskmill.transforms.tokenize.tokenizer.hub import HUB_NAME, SETTINGS_FILES, HubFiles

_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json")
_BOM = b"\xef\xbb\xbf"


class TokenizerFiles(NamedTuple):
    location: str  # of the folder or the single file, for messages
    contents: dict[str, bytes]  # by the files' usual names
    doubts: tuple[Doubt, ...] = ()

    def text(self, name: str) -> str:
        try:
            return self.contents[name].decode("utf-8-sig")
        except UnicodeDecodeError:
            raise UsageError(
                f"{self.place(name)} is not UTF-8 text; give a tokenizer.json, a vocab.txt or their folder"
            ) from None

    def parsed(self, name: str) -> dict[str, Any]:
        """The object in a JSON file, which is empty if there is no such file."""
        try:
            parsed = json.loads(self.contents.get(name, b"{}"))
        except (ValueError, RecursionError) as error:
            raise UsageError(
                f"{self.place(name)} is not valid JSON ({error}); save the tokenizer again"
            ) from None
        if not isinstance(parsed, dict):
            raise UsageError(f"{self.place(name)} does not hold a JSON object; save the tokenizer again")
        return parsed

    def place(self, name: str) -> str:
        return f"{self.location} ({name})"


def find_tokenizer(name: str) -> TokenizerFiles:
    if isinstance(name, TokenizerObject):
        return TokenizerFiles(str(name), _gather(name.files.get))
    try:
        if entry := storage.stat(storage.absolute(name)):
            return TokenizerFiles(
                name, _gather(_reader(entry.location)) if entry.is_folder else _from_file(entry.location)
            )
    except OSError as error:
        raise UsageError(f"--tokenizer {name} can't be read ({error}); check your access") from None
    if name.endswith((".json", ".txt")) or not HUB_NAME.fullmatch(name):
        raise UsageError(
            f"--tokenizer {name} does not exist; give a hub name, a folder, a tokenizer.json or a vocab.txt"
        )
    hub = HubFiles(name)
    contents = _gather(hub.read)
    if not contents:
        raise UsageError(
            f"--tokenizer {name} is not a path, and the hub has no tokenizer of that name; check it"
        )
    return TokenizerFiles(name, contents, hub.doubts())


def _gather(
    read: Callable[[str], bytes | None], vocabularies: tuple[str, ...] = _VOCABULARIES
) -> dict[str, bytes]:
    """Reads the settings first, so that a vocabulary in the hub's cache shows that they were fetched too."""
    contents: dict[str, bytes] = {}
    for name in (*SETTINGS_FILES, *vocabularies, "merges.txt"):
        if "tokenizer.json" not in contents and (content := read(name)) is not None:
            contents[name] = content.removeprefix(_BOM)
    return contents


def _reader(folder: str, prefix: str = "") -> Callable[[str], bytes | None]:
    def read(name: str) -> bytes | None:
        location = storage.join(folder or "/", prefix + name)
        return storage.read_bytes(location) if storage.stat(location) else None

    return read


def _from_file(location: str) -> dict[str, bytes]:
    """Settings describe the tokenizer of their folder, so a file with an unusual name is read without them."""
    folder, name = location.rsplit("/", 1)
    if name in _VOCABULARIES:
        return _gather(_reader(folder), (name,))
    if name.endswith("-vocab.json"):  # as `tokenizers` saves a BPE model under a prefix
        return _gather(_reader(folder, name.removesuffix("vocab.json")), ("vocab.json",))
    content = storage.read_bytes(location).removeprefix(_BOM)
    is_json = name.endswith(".json") or content.lstrip().startswith((b'{"', b"{\n ", b"{\r\n "))
    return {"tokenizer.json" if is_json else "vocab.txt": content}
