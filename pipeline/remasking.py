"""`remask`: the rows of an `mlm` dataset with other masks, as a fresh build would give them."""

import dataclasses
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from maskmill.pipeline.building import check_call
from maskmill.pipeline.job import Built, chosen_runner, destination_for, run_plan
from maskmill.pipeline.runners.os_errors import explained
from maskmill.pipeline.verify.dataset_reader import DatasetReader
from maskmill.schemas.config import makes_pairs
from maskmill.schemas.doubts import refuse
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import RECIPE_VERSION, SPLITS, flat_counts
from maskmill.schemas.tally import TOKENIZED_WITH, BadRecord, Tally
from maskmill.transforms.pack.packed_shard import StoredDataset
from maskmill.transforms.review.corpus import option_doubts
from maskmill.transforms.review.rows import RATE_NOTE, foreseen_doubts
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer, check_words, describe_vocabulary

# The counts of a split that come from the text. The rest are counted again as the rows are written.
_KEPT_COUNTS = ("documents", "text_tokens")
_PATHS = re.compile(r": (/|s3://|gs://).*")  # which end the notes of older manifests


def remask(
    source: str,
    output: str,
    changes: Mapping[str, Any],
    *,
    workers: int | None,
    overwrite: bool,
    beam_options: Sequence[str] = (),
) -> Built:
    """`changes` are masking options. The others keep the values that the source was built with."""
    check_call(output, workers)
    locations = [source, output]
    dataset = DatasetReader.open(source)
    source, manifest = dataset.folder, dataset.manifest
    if makes_pairs(manifest.config):
        raise UsageError(
            f"{source} holds {manifest.config.objective} pairs, which are drawn anew for each dupe, so remask can't "
            "match a fresh build; use maskmill build"
        )
    if manifest.recipe_version > RECIPE_VERSION:  # no version so far has changed the rows of `mlm`
        raise UsageError(f"{source} was made by a newer maskmill; upgrade, or use maskmill build")
    config = dataclasses.replace(manifest.config, **changes)
    # What was allowed of the text still holds. The masks are new.
    allowed = {*(manifest.config.allow or ())} - {"mask-rate"} | {
        *(config.allow or () if "allow" in changes else ())
    }
    config, counts = dataclasses.replace(config, allow=sorted(allowed)), flat_counts(manifest)
    unused = option_doubts(config, counts) if "validation_masked_lm_prob" in changes else ()
    refuse(
        [*(d for d in unused if "--validation" in d.problem), *foreseen_doubts(counts, config)], config.allow
    )
    with explained(output), chosen_runner(beam_options, locations, workers) as runner:
        from maskmill.pipeline.graph import RemaskPlan

        tokenizer = _stored_tokenizer(dataset)
        check_words(tokenizer.vocabulary, config)
        plan = RemaskPlan(
            config=config,
            tokenizer=tokenizer,
            destination=destination_for(output, overwrite, config, tokenizer, manifest.fingerprint),
            text_bytes=2 * sum(shard.tokens for shard in manifest.shards),
            stored=StoredDataset(source, manifest.config, tokenizer.vocabulary, _input_tally(dataset)),
            shards=manifest.shards,
        )
        return run_plan(plan, runner)


def _stored_tokenizer(dataset: DatasetReader) -> Tokenizer:
    manifest = dataset.manifest
    definition = dataset.read_path(f"{manifest.tokenizer}/tokenizer.json")
    return Tokenizer(
        definition=definition,
        settings=dataset.read_path(f"{manifest.tokenizer}/tokenizer_config.json"),
        vocabulary=describe_vocabulary(json.loads(definition), manifest.special_ids, manifest.frame),
        notes=tuple(_PATHS.sub("", note) for note in manifest.notes if not note.startswith(RATE_NOTE)),
    )


def _input_tally(dataset: DatasetReader) -> Tally:
    manifest = dataset.manifest
    counts = {
        f"{group}.{name}": count
        for group, named in manifest.counts.items()
        for name, count in named.items()
        if group not in SPLITS or name in _KEPT_COUNTS
    }
    if manifest.tokenizers_version:
        counts[TOKENIZED_WITH + manifest.tokenizers_version] = counts["in.documents"]
    lines = dataset.read_path(manifest.bad_records).splitlines() if manifest.bad_records else []
    bad_records = [BadRecord(**json.loads(line)) for line in lines]
    tally = Tally(Counter(counts), bad_records=bad_records)
    tally.verdicts = [f"when the dataset was built: {warning}" for warning in manifest.warnings]
    return tally
