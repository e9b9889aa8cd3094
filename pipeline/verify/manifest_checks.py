"""Compares the manifest with the totals of the rows, and the statistics of the masks with the config."""

import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Iterator, Mapping

from maskmill.pipeline.verify.faults import Fault
from maskmill.pipeline.verify.mask_checks import SCHEME_CHECKS, WEIGHT_GROUPS, Sums
from maskmill.pipeline.verify.probability import tolerance
from maskmill.pipeline.verify.row_checks import TokenKinds
from maskmill.schemas.config import makes_pairs
from maskmill.schemas.manifest import (
    MANIFEST_NAME,
    RECIPE_VERSION,
    SPLITS,
    Manifest,
    flat_counts,
    stored_files,
)
from maskmill.schemas.tally import holds_out


def listing_faults(manifest: Manifest, kinds: TokenKinds) -> Iterator[Fault]:
    paths = Counter(file.path for file in stored_files(manifest))
    for path in (path for path, count in paths.items() if count > 1):
        yield Fault(MANIFEST_NAME, "shards", f"{path} is listed more than once")
    for path in filter(None, (f"{manifest.tokenizer}/tokenizer_config.json", manifest.bad_records)):
        if path not in paths:
            yield Fault(MANIFEST_NAME, "files", f"{path} is not listed")
    places = [(SPLITS.index(shard.split), shard.number, shard.part) for shard in manifest.shards]
    if any(first >= second for first, second in itertools.pairwise(places)):
        yield Fault(MANIFEST_NAME, "shards", "are not in order of split, number and part")
    may_hold_out = holds_out(manifest.config, flat_counts(manifest))
    if not may_hold_out and any(shard.split != "train" for shard in manifest.shards):
        yield Fault(MANIFEST_NAME, "shards", "some are for validation, but validation_fraction is 0")

    ids, values = manifest.special_ids, [[shard.split, shard.values_hash] for shard in manifest.shards]
    hashed = json.dumps([kinds.tokens_hash, ids.mask, ids.pad, values])
    found = hashlib.sha256(hashed.encode()).hexdigest()[:32]
    if found != manifest.fingerprint:
        yield Fault(MANIFEST_NAME, "fingerprint", f"the listed shards and the tokenizer give {found}")


def count_faults(manifest: Manifest, sums: Mapping[str, Sums]) -> Iterator[Fault]:
    config, stated = manifest.config, flat_counts(manifest)
    names = ["rows", "sequences", "tokens", "predictions", "masked"]
    names += ["pairs_labelled_1"] if makes_pairs(config) else ["documents", "text_tokens"]
    if SCHEME_CHECKS[config.masking].budget and manifest.recipe_version <= RECIPE_VERSION:
        names.append("predictions_over_cap")

    expected: list[tuple[str, str, int]] = []
    for split in SPLITS:
        found = sums[split].counts
        expected += [(f"{split}.{name}", "the shards hold", found[name]) for name in names]
        # A random token can be the original, and then it looks kept.
        replaced = stated[f"{split}.replaced"]
        expected.append((f"{split}.replaced", "the shards hold at least", max(replaced, found["changed"])))
        kept = found["predictions"] - found["masked"] - replaced
        expected.append((f"{split}.kept", "the other predictions leave", kept))

    documents = sum(stated[f"{split}.documents"] for split in SPLITS) + stated["dropped.duplicate_documents"]
    tokens = sum(stated[f"{split}.text_tokens"] for split in SPLITS) + stated["dropped.duplicate_tokens"]
    by_length = sum(manifest.counts.get("documents_by_tokens", {}).values())
    without_tokens = stated["dropped.documents_without_tokens"]
    expected += [
        ("in.tokens", "those stored and dropped make", tokens),
        ("in.documents", "those stored and dropped make", documents + without_tokens),
        ("in.documents", "documents_by_tokens and those without tokens make", by_length + without_tokens),
    ]
    if not makes_pairs(config) and not config.dedup:
        unknown = sum(sums[split].counts["unknown_tokens"] for split in SPLITS)
        expected.append(("in.unknown_tokens", "the shards hold", unknown))
    for name, source, count in expected:
        if stated[name] != count:
            yield Fault(MANIFEST_NAME, f"counts.{name}", f"is {stated[name]:,}, but {source} {count:,}")


def statistical_faults(manifest: Manifest, split: str, sums: Sums, kinds: TokenKinds) -> Iterator[Fault]:
    config, counts = manifest.config, sums.counts
    predictions, ordinary = counts["predictions"], int(kinds.is_ordinary.sum())
    if not predictions:  # --dupe-factor 0
        return

    def test(what: str, found: int, among: int, low: float, high: float, spread: float) -> Iterator[Fault]:
        """`low` and `high` bound the expected count, and `spread` is what chance adds."""
        least, most, rounding = low - spread, high + spread, 1e-9 * among + 1e-6
        if not least - rounding <= found <= most + rounding:
            allowed = f"{max(0, least / among):.2%} to {min(1, most / among):.2%}"
            problem = f"{found / among:.2%} of {among:,} {what}, where the config and chance allow {allowed}"
            yield Fault(f"{split} shards", "", problem)

    def mean_test(what: str, name: str, among: int, spread: float) -> Iterator[Fault]:
        return test(what, counts[name], among, sums.expected[name], sums.expected[name], spread)

    masked, random, changed = config.mask_token_prob, config.random_token_prob, counts["changed"]
    other, kept = random * (1 - 1 / ordinary), predictions - counts["masked"] - changed
    for what, count, low, high in (
        ("predictions show the mask token", counts["masked"], masked, masked),
        ("predictions show another token", changed, other, random),  # a random token can be the original
        ("predictions show their own token", kept, 1 - masked - random, 1 - masked - other),
    ):
        share = min(max(0.5, low), high)  # the share in that range with the largest variance
        spread = tolerance((counts["squared_runs"] or predictions) * share * (1 - share), sums.longest_run)
        yield from test(what, count, predictions, low * predictions, high * predictions, spread)
    if ordinary > 1:
        high_ids = int(kinds.is_ordinary[manifest.vocab_size // 2 :].sum())
        low, high = (changed * ids / (ordinary - 1) for ids in (high_ids - 1, high_ids))  # less the original
        what = "random tokens come from the vocabulary's upper half"
        yield from test(what, counts["changed_to_high_id"], changed, low, high, tolerance(changed / 4))
    if manifest.recipe_version > RECIPE_VERSION:
        return
    what, most = "masks repeat the one before", sums.expected["repeats"]
    yield from test(what, counts["repeats"], counts["masks"], 0, most, tolerance(most + 1))
    if not SCHEME_CHECKS[config.masking].budget:
        spread = tolerance(sums.expected["variance"])
        yield from mean_test("tokens are predicted", "predictions", counts["candidate_tokens"], spread)
    # These two kinds are not counted for whole words, so they pass.
    what, plain = "predictions lie in the first half of their sequence", counts["plain_predictions"]
    yield from mean_test(what, "early", plain, tolerance(plain / 4))
    for name in WEIGHT_GROUPS:
        what, variance = f"tokens with a mask weight {name} are predicted", sums.expected[f"{name} variance"]
        yield from mean_test(what, name, counts[f"{name} tokens"], tolerance(variance, sums.most_weighted))
    if makes_pairs(config):
        pairs, ones = counts["sequences"], counts["pairs_labelled_1"]
        yield from test("pairs are labelled 1", ones, pairs, pairs / 2, pairs, tolerance(pairs / 4))
