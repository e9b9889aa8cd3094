"""Which files of a folder or an archive belong to the corpus, judged by their names."""

import re

from maskmill.transforms.read.formats.format import format_by_name
from maskmill.transforms.read.streams import compression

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
