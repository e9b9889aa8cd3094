"""What a finished build returns and shows."""

import dataclasses
from typing import NamedTuple

from maskmill.pipeline.console.progress import say
from maskmill.pipeline.console.sources import sources_notes
from maskmill.pipeline.console.summary import notes_of
from maskmill.schemas.manifest import Manifest
from maskmill.transforms.runtime.destination import Destination, Summary
from maskmill.transforms.write.commit import take_summary


class Built(NamedTuple):
    manifests: list[Manifest]  # as they are stored; none if the job was not run
    shown: list[Manifest]  # the same with samples of the text, and with the files' names in the notes


def built_from(destination: Destination, found: dict[str, Manifest]) -> Built:
    """`found` are the datasets in the output, by folder. Some may be the user's own."""
    summary = (found and take_summary(destination)) or Summary({folder: [] for folder in found}, {}, [])
    own = {folder: manifest for folder, manifest in found.items() if folder in summary.samples}
    shown = [
        dataclasses.replace(
            manifest,
            samples=tuple(summary.samples[folder]),
            notes=(*(summary.notes.get(note, note) for note in manifest.notes), *summary.more_notes),
        )
        for folder, manifest in own.items()
    ]
    return Built(list(own.values()), shown)


def say_notes(built: Built) -> None:
    if built.shown:
        for note in sources_notes(built.shown) if built.shown[0].source else notes_of(built.shown[0]):
            say(f"maskmill: note: {note}")
