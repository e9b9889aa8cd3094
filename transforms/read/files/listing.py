"""From the paths and patterns that a user gives to the files of the corpus."""

import fnmatch
import os
import re
import stat
from collections.abc import Iterator, Sequence

from maskmill.schemas import storage
from maskmill.schemas.doubts import Doubt
from maskmill.schemas.errors import DataError, UsageError
from maskmill.schemas.manifest import MANIFEST_NAME, WORK_FOLDER
from maskmill.schemas.storage import Entry
from maskmill.schemas.storage.hub import split_root
from maskmill.schemas.tally import Note, Tally
from maskmill.transforms.read.files.names import (
    ONE_INPUT,
    SCRIPT_REMARK,
    Contents,
    reason_to_skip,
    table_problem,
)
from maskmill.transforms.read.formats.format import UNLISTED, formats
from maskmill.transforms.read.formats.refusals import is_script_or_log

#: What a folder holds, by name and whether it is a folder (in a bucket, both can share a name), each with its
#: real path. None stands for what can't be read.
Children = dict[tuple[str, bool], tuple[Entry | None, str]]

_OUTPUT_FILE = re.compile(
    r"manifest\.json|(train|validation|tokenizer|bad-records)-([\d-]+-)?[0-9a-f]{16}(\.\w+)?"
)
_PARTIAL = re.compile(
    r"hf://datasets/[^/]+/[^/]+/(.*/)?partial(-[^/]+)?(?=/)|.*/partial-(train|validation|test)(?=/)"
)
_OUTPUT_REMARK = "skipped as maskmill's own output"
_NAME_THEM = "to read them, name them as inputs too"
_UNLISTED_SHARD = Doubt("MDS shards are skipped, as no index.json lists them", _NAME_THEM, "skipped-files")
_PARTIAL_FOLDER = Doubt(
    "the hub converted only the first 5 GB of a dataset into this folder",
    "for all of it, read the files of the main branch",
    "partial-data",
)


def find_files(inputs: Sequence[str], *, exclude: str | None = None) -> tuple[list[Entry], Tally]:
    """The files that some paths, folders and patterns stand for: absolute, sorted, and each once.

    A file given by name is always read. Within a folder or a pattern, hidden files, side files and maskmill's
    own output are skipped and noted. The folder `exclude` is left out.
    """
    if not inputs:
        raise UsageError("no input was given; name a file, a folder or a pattern")
    search = _Search(exclude)
    for given in map(os.fspath, inputs):
        try:
            search.add(given)
        except OSError as error:
            cause = " ".join(str(error.strerror or error).split())
            raise DataError(
                f"{error.filename or given}: can't be listed ({cause}); check the path and your access to it"
            ) from None
    files, tally = sorted(search.found.values(), key=lambda file: file.location), search.tally
    tally.counts["in.files"] = len(files)
    contents = Contents({file.location: file.size for file in files})
    if len(inputs) == 1:
        tally.find(ONE_INPUT, files[0].location)
    for location, (remark, size) in search.skipped.items():
        if location not in contents.read:
            contents.skipped[location] = size
            tally.note(remark, location)
            tally.counts["in.files_passed_over"] += 1
    for fact in [fact for fact in tally.findings if fact.startswith(UNLISTED)]:
        del tally.findings[fact]
        if (location := fact.removeprefix(UNLISTED)) not in contents.read:
            tally.doubt(_UNLISTED_SHARD, location)
    partial = (_PARTIAL.match(location) for location in contents.read if "partial" in location)
    for folder in {found[0] for found in partial if found}:
        tally.doubt(_PARTIAL_FOLDER, folder)
    contents.check_copies(tally)
    contents.check_skipped(tally, _NAME_THEM)
    contents.check_named(search.named & contents.read.keys(), tally)
    return files, tally


class _Search:
    def __init__(self, exclude: str | None) -> None:
        self.found: dict[str, Entry] = {}  # by real path, so that a link doesn't bring a file twice
        self.tally = Tally()
        self.skipped: dict[str, tuple[str, int]] = {}  # each with the reason and its size
        self.named: set[str] = set()  # files that are inputs themselves
        self._remote_folders: dict[str, Children] = {}
        self._commits: dict[str, str] = {}
        self._excluded = _real(storage.absolute(exclude)) if exclude else None

    def add(self, given: str) -> None:
        if not given:
            raise UsageError("an input is an empty string; name a file, a folder or a pattern")
        location = self._at_commit(storage.absolute(given))
        if entry := _stat(location):
            files = list(self._walk(entry, _real(location), ("**",), ()))
            problem = "holds no files to read (hidden files, side files and maskmill's output are skipped)"
        else:
            folder, pattern = storage.split_pattern(location)
            entry = _stat(folder) if pattern else None
            files = list(self._walk(entry, _real(folder), pattern, ())) if entry and entry.is_folder else []
            problem = "matches no files to read" if pattern else "no such file or folder"
        reals, listed = {file.location: real for real, file in files}, [file for _, file in files]
        for follow_indexes in filter(None, (known.follow_indexes for known in formats().values())):
            listed = follow_indexes(listed, self.tally)
        if not (files := [(reals.get(file.location) or _real(file.location), file) for file in listed]):
            raise UsageError(f"{given}: {problem}; check the path")
        if entry and entry.is_folder:
            files = self._without_scripts(location, files, is_pattern=entry.location != location)
        else:
            self.named.add(location)
        for real, file in files:
            known = self.found.get(real)
            if not known or (not file.indexed, file.location) < (not known.indexed, known.location):
                self.found[real] = file

    def _at_commit(self, location: str) -> str:
        """So that a commit during the build changes nothing, and workers need not look for one."""
        if not storage.is_on_hub(location):
            return location
        root, path = split_root(location)
        if root not in self._commits:
            self._commits[root] = storage.at_commit(root)
            self.tally.notes[f"read from the hub at commit {self._commits[root][-40:]}: {root}"] = Note()
        return self._commits[root] + path

    def _without_scripts(
        self, location: str, files: list[tuple[str, Entry]], *, is_pattern: bool
    ) -> list[tuple[str, Entry]]:
        """Scripts and logs are the corpus only where an input has nothing else, as with `*.py`."""
        scripts = {file.location: file.size for _, file in files if is_script_or_log(file.location)}
        if not (kept := [(real, file) for real, file in files if file.location not in scripts]):
            if not is_pattern:
                self.tally.note("holds only scripts, logs or settings, so they were read", location)
            return files
        self.skipped |= {script: (SCRIPT_REMARK, size) for script, size in scripts.items()}
        new = {file.location: file.size for real, file in dict(kept).items() if real not in self.found}
        Contents(new).check_formats(self.tally)
        return kept

    def _walk(
        self, entry: Entry, real: str, pattern: tuple[str, ...], parents: tuple[str, ...]
    ) -> Iterator[tuple[str, Entry]]:
        """The files at or below `entry` that the rest of a pattern matches, with their real paths."""
        if not entry.is_folder:
            yield real, entry
            return
        if real == self._excluded or real in parents:
            return
        children = self._children(entry.location, real)
        is_output = _is_output(children)
        if is_output and parents:  # an input folder itself may hold text too, so it is sorted file by file
            self.skipped[entry.location] = _OUTPUT_REMARK, 0
            return
        self._check_for_table(entry.location, children, takes_all=pattern[-1] in ("*", "**"))
        in_datasets_folder = ("dataset_info.json", False) in children
        for (name, is_folder), (child, child_real) in children.items():
            for rest, is_named in _match(name, pattern):
                if rest != ("**",) and not is_folder:
                    continue
                remark = reason_to_skip(name, in_datasets_folder=in_datasets_folder)
                remark = _OUTPUT_REMARK if is_output and _OUTPUT_FILE.fullmatch(name) else remark
                if remark and not is_named:
                    self.skipped[storage.join(entry.location, name)] = remark, child.size if child else 0
                elif child is None:
                    raise DataError(
                        f"{storage.join(entry.location, name)}: is a broken link, a pipe or a device; "
                        "fix it or move it out of the folder"
                    )
                else:
                    yield from self._walk(child, child_real, rest, (*parents, real))

    def _check_for_table(self, folder: str, children: Children, *, takes_all: bool) -> None:
        logs = [name for name, is_folder in children if is_folder]
        metadata, real = children.get(("metadata", True), (None, ""))
        if metadata:
            logs += [f"metadata/{name}" for name, _ in self._children(metadata.location, real)]
        if problem := next(filter(None, map(table_problem, logs)), None):
            remedy = "export its current rows as Parquet"
            if takes_all:
                raise DataError(
                    f"{folder}: {problem}; {remedy} or, if rows were only ever added, "
                    "name its files as 'FOLDER/**/*.parquet' and add --allow table-files"
                )
            self.tally.doubt(Doubt(f"a folder {problem}", remedy, "table-files"), folder)

    def _children(self, folder: str, real: str) -> Children:
        if not storage.is_remote(folder):
            return _local_children(folder, real)
        if folder not in self._remote_folders:
            self._remote_folders.update(_remote_tree(folder))
        return self._remote_folders[folder]


def _match(name: str, pattern: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], bool]]:
    """Each way that `name` begins a pattern: what is left to match below it, and if it was asked for."""
    part, rest = pattern[0], pattern[1:]
    if part == "**":
        yield pattern, False
        if rest:
            yield from _match(name, rest)
    elif name == part or fnmatch.fnmatchcase(name, part):
        yield rest or ("**",), name == part or part.startswith(".")


def _is_output(children: Children) -> bool:
    if (WORK_FOLDER, True) in children:
        return True
    manifest, _ = children.get((MANIFEST_NAME, False), (None, ""))
    if not manifest:
        return False
    with storage.open_file(manifest.location) as file:
        return b'"recipe_version"' in file.read(min(manifest.size, 1024))


def _real(location: str) -> str:
    return location if storage.is_remote(location) else os.path.realpath(location)


def _stat(location: str) -> Entry | None:
    if storage.is_remote(location):
        return storage.stat(location)
    try:
        entry = _local_entry(location)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if entry is None:
        raise UsageError(f"{location}: is a pipe or a device, which workers can't share; save it to a file")
    return entry


def _local_entry(path: str) -> Entry | None:
    info = os.stat(path)
    if stat.S_ISDIR(info.st_mode) or stat.S_ISREG(info.st_mode):
        return Entry(path, stat.S_ISDIR(info.st_mode), info.st_size, info.st_mtime_ns)
    return None


def _remote_tree(root: str) -> dict[str, Children]:
    """Each folder at or below `root`. Listed level by level, gs:// would hide those that have no marker."""
    tree: dict[str, Children] = {root: {}}
    for file in storage.list_files(root):
        *folders, name = file.location[len(root) + 1 :].split("/")
        parent = root
        for folder in folders:
            location = f"{parent}/{folder}"
            if location not in tree:
                tree[location] = {}
                tree[parent][folder, True] = Entry(location, True, 0, 0), location
            parent = location
        tree[parent][name, False] = file, file.location
    return tree


def _local_children(folder: str, real: str) -> Children:
    children: Children = {}
    with os.scandir(folder) as items:
        for item in items:
            if not item.is_symlink():
                entry, target = _local_entry(item.path), f"{real.rstrip('/')}/{item.name}"
            elif os.path.exists(item.path):
                entry, target = _local_entry(item.path), os.path.realpath(item.path)
            else:
                entry, target = None, item.path
            children[item.name, bool(entry and entry.is_folder)] = entry, target
    return children
