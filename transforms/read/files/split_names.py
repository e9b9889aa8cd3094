"""Notices a corpus's own validation and test files among the files for training."""

import fnmatch
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence

from maskmill.schemas.doubts import Doubt
from maskmill.schemas.tally import Tally
from maskmill.transforms.read.files.names import without_suffixes
from maskmill.transforms.read.formats.code import is_named_as_code
from maskmill.transforms.read.streams.limits import MANY_FILES

_SPLIT = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing)?)|(?P<validation>val(?:id(?:ation)?)?|dev(?:el(?:opment)?)?|eval(?:uation)?)"
    r"|(?P<test>(?:dev)?test(?:ing|[ab])?|h(?:old|eld)[-_]?out))(?:set|data)?(?![a-z])"
)
_NUMBER = re.compile(r"(?<![a-z])[0-9a-f]{8,}(?![a-z])|\d+")
_MOST_PATTERNS = 6


class SplitNames:
    """`wiki.test.raw` is a split beside `wiki.train.raw` or `wiki.raw`, and `test.txt` beside any corpus.

    `test-match.txt` beside `train-fare.txt` isn't, nor is `Test.txt` among many articles.
    """

    def __init__(self) -> None:
        # By folder and split, the files and folders in it that are named so, each with the other words of its name.
        self._named = defaultdict[tuple[str, str], dict[str, frozenset[str]]](dict)
        # By folder, the words of some names without a split. Numbered shards all have the same.
        self._others = defaultdict[str, set[frozenset[str]]](set)
        self._folders: set[str] = set()

    def add(self, location: str) -> None:
        if is_named_as_code(location):  # a program's tests are no split
            return
        folder, _, name = location.rpartition("/")
        found = _SPLIT.search(lowered := without_suffixes(name).lower())
        if found or len(self._others[folder]) < MANY_FILES:
            words = frozenset(re.findall(r"[^\W_]+", _NUMBER.sub(" ", _SPLIT.sub(" ", lowered)))) - {"of"}
            if found:
                self._named[folder, str(found.lastgroup)][location] = words
            else:
                self._others[folder].add(words)
        if "/" in folder and folder not in self._folders:
            self._folders.add(folder)
            self.add(folder)

    def held_out(self) -> dict[str, str]:
        """The files and folders that are another split than training, each with that split."""
        found: dict[str, str] = {}
        for (folder, split), named in self._named.items():
            training, others = set(self._named.get((folder, "train"), {}).values()), self._others[folder]
            others = others if len(others) < MANY_FILES else set()
            for path, own in named.items() if split != "train" else ():
                if any(own <= t or t <= own for t in training) or own in others or (others and not own):
                    found[path] = split
        return dict(sorted(found.items()))

    def check(self, tally: Tally, remedy: str) -> None:
        problem = "files that are named as validation or test data would be trained on"
        for path in self.held_out():
            tally.doubt(Doubt(problem, f"to keep them apart, {remedy}", "test-files"), path)


def check_splits(files: list[str], validation: list[str], tally: Tally) -> None:
    """`validation` are the files of --validation-input, whose documents are never trained on."""
    names, given = SplitNames(), set(validation)
    for location in (files := [location for location in files if location not in given]):
        names.add(location)
    if not (held_out := names.held_out()):
        return
    shared = {folder for path in [*held_out, *given] for folder in _folders_of(path)}
    # Each other file is named by the largest folder around it that holds nothing but training data.
    largest = {next(p for p in [*_folders_of(location), location] if p not in shared) for location in files}
    wanted = "validation" if "validation" in held_out.values() else "test"
    options = [] if given else _patterns((path for path in held_out if held_out[path] == wanted), largest)
    command = [
        *_patterns(largest - held_out.keys(), {*held_out, *given}),
        *(f"--validation-input {p}" for p in options),
    ]
    names.check(tally, f"run maskmill build {' '.join(command)} with your other options")


def _folders_of(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts))]


def _patterns(paths: Iterable[str], others: set[str]) -> list[str]:
    """A few quoted patterns that match these paths and none of `others`."""
    own = sorted(paths)
    others = others.difference(own)
    alike = defaultdict(list)
    for path in own:
        found = _SPLIT.search(path.rpartition("/")[2].lower())
        alike[path.count("/"), found and found[0]].append(path)
    patterns = []
    for group in alike.values():
        pattern = "/".join(map(_common, zip(*(path.split("/") for path in group), strict=True)))
        patterns += group if len(group) < 3 or fnmatch.filter(others, pattern) else [pattern]
    return [*map(shlex.quote, patterns[:_MOST_PATTERNS]), *["..."] * (len(patterns) > _MOST_PATTERNS)]


def _common(names: Sequence[str]) -> str:
    """train-0.txt and train-12.txt give train-*.txt."""
    start = os.path.commonprefix(list(names))  # noqa: RUF071
    end = os.path.commonprefix([name[len(start) :][::-1] for name in names])[::-1]  # noqa: RUF071
    return start if len(set(names)) == 1 else f"{start}*{end}"
