"""`@file` and `@folder`: fields that all documents of a file have, whatever its format."""

import dataclasses
from typing import Any

from maskmill.schemas.config import Config
from maskmill.schemas.tally import Tally
from maskmill.transforms.read.records.where import FILE_FIELDS, Condition, parse_conditions
from maskmill.transforms.read.streams.cleaning import labelled


class FileFields:
    """Applies the options that name these fields, and leaves the others to a format's reader."""

    def __init__(self, config: Config) -> None:
        self._conditions: dict[str, list[Condition]] = {}
        self._fields = {
            name: field
            for name in ("sources_by", "validation_by")
            if (field := getattr(config, name)) in FILE_FIELDS
        }
        rest: dict[str, Any] = dict.fromkeys(self._fields)
        for name in ("where", "validation_where"):
            conditions = parse_conditions(config, name)
            if own := [condition for condition in conditions if condition.field in FILE_FIELDS]:
                self._conditions[name] = own
                rest[name] = [condition.text for condition in conditions if condition not in own] or None
        #: For the reader.
        self.record_config = dataclasses.replace(config, **rest) if rest else config
        self.are_used = bool(rest)

    def applied(self, documents: list[bytes], file: str, folder: str, tally: Tally) -> list[bytes]:
        values = {"@file": file, "@folder": folder}

        def holds(option: str) -> bool:
            # As a CSV cell is, so that a folder 2019 is a number where it is compared with one.
            cells = (
                (test, values[test.field].encode(errors="surrogateescape"))
                for test in self._conditions[option]
            )
            return all(test.holds(cell, is_csv=True) for test, cell in cells)

        labels: dict[str, Any] = {}
        if "where" in self._conditions and not holds("where"):
            tally.counts["dropped.filtered"] += len(documents)
            return []
        if "sources_by" in self._fields:
            labels["value"] = values[self._fields["sources_by"]]
        if "validation_by" in self._fields:
            labels["group"] = values[self._fields["validation_by"]]
        if "validation_where" in self._conditions:
            is_met = holds("validation_where")
            if not (is_met and self.record_config.validation_where):  # else the record decides
                labels["is_held_out"] = is_met
        return [labelled(document, **labels) for document in documents] if labels else documents
