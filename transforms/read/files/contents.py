"""The doubts that the names of a corpus's files raise, in folders and archives alike."""

import dataclasses
import re
from collections import Counter, defaultdict

from maskmill.schemas.doubts import Doubt
from maskmill.schemas.tally import Tally
from maskmill.transforms.read.files import side_files
from maskmill.transforms.read.formats.format import format_by_name
from maskmill.transforms.read.formats.refusals import is_script_or_log
from maskmill.transforms.read.streams.limits import MANY_FILES

_MOST_NAMES = 200_000  # of an archive's members, so that memory stays bounded
_SMALL_SHARE = 0.05  # of the bytes
#: Scripts and logs that are larger than both of these may well be part of the corpus.
_NOTABLE_BYTES, _NOTABLE_SHARE = 1 << 20, 0.1
#: Skipped by name, but an article can have such a title too.
_WORD = re.compile(r"(?:[Ll]icen[cs]e|[Cc]opying|[Nn]otice|[Cc]itation|[Cc]hangelog|[Ll]og)\.(?:txt|md)")
_LIST = re.compile(
    r"(?:.*[-_.])?(?:urls?|links|file_?list|files|paths|vocab|merges|labels|stop_?words)\.txt", re.IGNORECASE
)


@dataclasses.dataclass
class Contents:
    """The sizes, by location, of the files that are read and of those that are skipped."""

    read: dict[str, int] = dataclasses.field(default_factory=dict)
    skipped: dict[str, int] = dataclasses.field(default_factory=dict)

    def add(self, location: str, size: int, *, is_skipped: bool) -> None:
        if len(self.read) + len(self.skipped) < _MOST_NAMES:
            (self.skipped if is_skipped else self.read)[location] = size

    def check_copies(self, tally: Tally) -> None:
        """train.csv beside train.jsonl, a.txt beside a.txt.gz, or corpus.zip beside corpus/."""
        stems = {location: side_files.without_suffixes(location) for location in self.read}
        counts, parents = Counter(stems.values()), {location.rpartition("/")[0] for location in self.read}
        folders = {parent.rsplit("/", up)[0] for parent in parents for up in range(parent.count("/"))}
        twice = [
            location
            for location, stem in stems.items()
            if counts[stem] > 1 or (stem in folders and format_by_name(location) in ("tar", "zip"))
        ]
        problem = "files of the same name are read in two formats, so their text may come twice"
        self._doubt(tally, Doubt(problem, "give only one of them as input", "repeated-files"), twice)

    def check_formats(self, tally: Tally) -> None:
        """For one folder, pattern or archive. Different formats in different inputs are meant."""
        by_format = defaultdict[str, list[str]](list)
        lists = [location for location in self.read if _LIST.fullmatch(_name(location))]
        lists = lists if len(lists) < len(self.read) and len(self._titles()) < MANY_FILES else []
        remedy = "name the corpus alone, with a pattern such as 'FOLDER/**/*.jsonl'"
        for location in lists:
            tally.doubt(Doubt("a file is named like a list about the corpus", remedy, "side-files"), location)
        for location in self.read.keys() - lists:
            if self.read[location]:
                by_format[format_by_name(location) or "other"].append(location)
        if len(by_format) > 1:
            largest = max(sorted(by_format), key=lambda name: self._size(by_format[name]))
            others = [location for name, own in by_format.items() if name != largest for location in own]
            problem = f"a folder or an archive of {largest} files also holds files of another format"
            remedy += ", or give each format as an input of its own"
            self._doubt(tally, Doubt(problem, remedy, "mixed-formats"), others)

    def check_skipped(self, tally: Tally, remedy: str) -> None:
        words = [location for location in self.skipped if _WORD.fullmatch(_name(location))]
        titles = self._titles() if words else set()
        kinds = Counter(_kind(title) for title in titles)
        articles = [location for location in words if kinds[_kind(location)] > 1]
        problem = "files are skipped for their names, but are named like the articles beside them"
        self._doubt(tally, Doubt(problem, remedy, "skipped-files"), articles)
        scripts = list(filter(is_script_or_log, self.skipped))
        total = sum(self.read.values())
        if self._size(scripts) > (max(_NOTABLE_BYTES, _NOTABLE_SHARE * total) if total else 0):
            for location in scripts:
                tally.doubt(Doubt("large scripts or logs are skipped", remedy, "skipped-files"), location)

    def check_named(self, named: set[str], tally: Tally) -> None:
        """The shell turns `folder/*` into the name of each file, README and scripts included."""
        beside = {
            location
            for location in named
            if is_script_or_log(location) or side_files.reason_to_skip(_name(location))
        }
        folders = {location.rpartition("/")[0] for location in named - beside}
        problem = "a README, a script or the like is among the inputs, as `folder/*` gives them"
        doubt = Doubt(problem, "name the folder itself, so that such files are skipped", "side-files")
        self._doubt(tally, doubt, [location for location in beside if location.rpartition("/")[0] in folders])

    def _doubt(self, tally: Tally, doubt: Doubt, locations: list[str]) -> None:
        """A few small files among many get a note."""
        is_few = len(locations) * MANY_FILES <= len(self.read)
        is_odd = is_few and self._size(locations) <= _SMALL_SHARE * sum(self.read.values())
        for location in locations:
            if is_odd:
                tally.note(doubt.problem, location)
            else:
                tally.doubt(doubt, location)

    def _size(self, locations: list[str]) -> int:
        return sum(self.read.get(location) or self.skipped.get(location, 0) for location in locations)

    def _titles(self) -> set[str]:
        """Text files without a number in their names, which shards would have."""
        texts = (location for location in self.read if format_by_name(location) == "text")
        return {location for location in texts if not re.search(r"\d", _name(location))}


def _name(location: str) -> str:
    return location.rpartition("/")[2]


def _kind(location: str) -> tuple[str, bool, str]:
    folder, _, name = location.rpartition("/")
    return folder, name[0].isupper(), name.rpartition(".")[2]
