"""What the names of files say: which ones of a folder or an archive to skip, and what is doubtful about the rest."""

import dataclasses
import re
from collections import Counter, defaultdict

from maskmill.schemas.doubts import Doubt
from maskmill.schemas.tally import Tally
from maskmill.transforms.read.formats.format import format_by_name
from maskmill.transforms.read.formats.refusals import is_script_or_log
from maskmill.transforms.read.streams import compression
from maskmill.transforms.read.streams.limits import MANY_FILES

#: A finding: the whole corpus is one folder, pattern or file.
ONE_INPUT = "one input"
SCRIPT_REMARK = "skipped as a script, log or settings file"

_SIDE_FILE = re.compile(
    r"""(readme|licen[cs]e|copying|notice|citation|changelog)(\.(md|txt|rst|cff|bib|html|pdf))?
    | readme[-_.].*\.md | (?-i:README[-_.].*\.txt|LICENSE-[\w-]+(\.txt|\.md)?)
    | (.*[-_.])?((md5|sha\d*|b2)sums?|checksums?)(\.txt)? | (md5|sha\d+)\.txt
    | .*\.(crc|md5|sha\d+|sfv|sig|torrent)(\.txt)?
    | (meta|metadata|dataset-metadata|info|stats|statistics|manifest|schema|config|datapackage|croissant)\.json
    | _success | _temporary | _(started|committed)_\d+ | _(common_)?metadata | .*_\$folder\$ | _delta_log
    | _spark_metadata
    | dataset_(info|infos|dict)\.json | .*\.(lock|incomplete|crdownload|aria2) | .*~ | ~\$.*
    | __macosx | __pycache__ | thumbs\.db | desktop\.ini""",
    re.VERBOSE | re.IGNORECASE,
)
#: Beside a dataset_info.json, these hold its bookkeeping, or its rows again as `map` left them.
_DATASETS_SIDE_FILE = re.compile(r"state\.json|cache-.*\.arrow")
_TABLE_LOG = re.compile(
    r"(?:^|/)(?:(?P<Delta>_delta_log)|(?P<Hudi>\.hoodie)|(?P<Iceberg>metadata/[^/]*\d[^/]*\.metadata\.json))(?:/|$)"
)
_MOST_NAMES = 200_000  # of an archive's members, so that memory stays bounded
_SMALL_SHARE = 0.05  # of the bytes
#: Scripts and logs that are larger than both of these may well be part of the corpus.
_NOTABLE_BYTES, _NOTABLE_SHARE = 1 << 20, 0.1
#: Skipped by name, but an article can have such a title too.
_WORD = re.compile(r"(?:[Ll]icen[cs]e|[Cc]opying|[Nn]otice|[Cc]itation|[Cc]hangelog|[Ll]og)\.(?:txt|md)")
_LIST = re.compile(
    r"(?:.*[-_.])?(?:urls?|links|file_?list|files|paths|vocab|merges|labels|stop_?words)\.txt", re.IGNORECASE
)


def reason_to_skip(name: str, *, in_datasets_folder: bool = False) -> str | None:
    """Why a file or folder of this name is never part of a corpus, if it isn't."""
    if name.startswith("."):
        return "skipped as hidden"
    if _SIDE_FILE.fullmatch(name) or (in_datasets_folder and _DATASETS_SIDE_FILE.fullmatch(name)):
        return "skipped as a side file (name it as an input to read it)"
    return None


def without_suffixes(location: str) -> str:
    """Without those of its format and compression."""
    stem = location.rpartition(".")[0] if location.lower().endswith(compression.SUFFIXES) else location
    return stem.rpartition(".")[0] if format_by_name(location) else stem


def table_problem(path: str) -> str | None:
    """If `path` is the transaction log of a table, why that table's folder can't be read as plain files."""
    if not (match := _TABLE_LOG.search(path)):
        return None
    return f"is a table in the {match.lastgroup} format, so its files can hold deleted and outdated rows"


def may_be_plain_text(location: str) -> bool:
    """Or an archive of it."""
    return format_by_name(location) in (None, "text", "tar", "zip")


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
        stems = {location: without_suffixes(location) for location in self.read}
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
            location for location in named if is_script_or_log(location) or reason_to_skip(_name(location))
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
