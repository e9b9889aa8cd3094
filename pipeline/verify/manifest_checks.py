"""Compares the manifest with the totals of the rows, and the statistics of the masks with the config."""

import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from maskmill.pipeline.verify.faults import Fault
from maskmill.pipeline.verify.mask_checks import SCHEME_CHECKS, WEIGHT_GROUPS, Sums
from maskmill.pipeline.verify.probability import tolerance
from maskmill.pipeline.verify.row_checks import TokenKinds
from maskmill.schemas.config import makes_pairs
from maskmill.schemas.manifest import MANIFEST_NAME, RECIPE_VERSION, SPLITS, Manifest, stored_files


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
    if not manifest.config.validation_fraction and any(shard.split != "train" for shard in manifest.shards):
        yield Fault(MANIFEST_NAME, "shards", "some are for validation, but validation_fraction is 0")

    ids, values = manifest.special_ids, [[shard.split, shard.values_hash] for shard in manifest.shards]
    hashed = json.dumps([kinds.tokens_hash, ids.mask, ids.pad, values])
    found = hashlib.sha256(hashed.encode()).hexdigest()[:32]
    if found != manifest.fingerprint:
        yield Fault(MANIFEST_NAME, "fingerprint", f"the listed shards and the tokenizer give {found}")


def count_faults(manifest: Manifest, sums: Mapping[str, Sums]) -> Iterator[Fault]:
    config = manifest.config
    stated = Counter(
        {f"{group}.{name}": n for group, named in manifest.counts.items() for name, n in named.items()}
    )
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


class _Test(NamedTuple):
    what: str
    found: int
    among: int
    low: float  # the expected share lies from `low` to `high`
    high: float
    tolerance: float  # in counts


def statistical_faults(manifest: Manifest, split: str, sums: Sums, kinds: TokenKinds) -> Iterator[Fault]:
    for test in _tests(manifest, sums, kinds):
        rounding = 1e-9 * test.among + 1e-6
        least, most = test.low * test.among - test.tolerance, test.high * test.among + test.tolerance
        if not least - rounding <= test.found <= most + rounding:
            yield Fault(
                f"{split} shards",
                "",
                f"{test.found / test.among:.2%} of {test.among:,} {test.what}, where the config and chance allow "
                f"{max(0, least / test.among):.2%} to {min(1, most / test.among):.2%}",
            )


def _tests(manifest: Manifest, sums: Sums, kinds: TokenKinds) -> Iterator[_Test]:
    config, counts = manifest.config, sums.counts
    predictions, ordinary = counts["predictions"], int(kinds.is_ordinary.sum())
    if not predictions:  # --dupe-factor 0
        return

    def share_test(what: str, count: int, low: float, high: float) -> _Test:
        share = min(max(0.5, low), high)  # the share in that range with the largest variance
        variance = (counts["squared_runs"] or predictions) * share * (1 - share)
        return _Test(what, count, predictions, low, high, tolerance(variance, sums.longest_run))

    masked, random = config.mask_token_prob, config.random_token_prob
    changed = random * (1 - 1 / ordinary), random
    yield share_test("predictions show the mask token", counts["masked"], masked, masked)
    yield share_test("predictions show another token", counts["changed"], *changed)
    same = predictions - counts["masked"] - counts["changed"]
    yield share_test(
        "predictions show their own token", same, 1 - masked - changed[1], 1 - masked - changed[0]
    )
    if ordinary > 1:
        high_ids, among = int(kinds.is_ordinary[manifest.vocab_size // 2 :].sum()), counts["changed"]
        shares = (high_ids - 1) / (ordinary - 1), high_ids / (ordinary - 1)  # the original is not among them
        what = "random tokens come from the vocabulary's upper half"
        yield _Test(what, counts["changed_to_high_id"], among, *shares, tolerance(among / 4))
    if manifest.recipe_version > RECIPE_VERSION:
        return
    share, spread = sums.expected["repeats"] / counts["masks"], tolerance(sums.expected["repeats"] + 1)
    yield _Test("masks repeat the one before", counts["repeats"], counts["masks"], 0, share, spread)

    def mean_test(what: str, name: str, among: int, spread: float) -> _Test:
        share = sums.expected[name] / max(1, among)
        return _Test(what, counts[name], among, share, share, spread)

    if not SCHEME_CHECKS[config.masking].budget:
        spread = tolerance(sums.expected["variance"])
        yield mean_test("tokens are predicted", "predictions", counts["candidate_tokens"], spread)
    plain = counts["plain_predictions"]  # these, and those of the groups, are not counted for whole words
    yield mean_test(
        "predictions lie in the first half of their sequence", "early", plain, tolerance(plain / 4)
    )
    for name in WEIGHT_GROUPS:
        spread = tolerance(sums.expected[f"{name} variance"], sums.most_weighted)
        yield mean_test(
            f"tokens with a mask weight {name} are predicted", name, counts[f"{name} tokens"], spread
        )
    if makes_pairs(config):
        pairs = counts["sequences"]
        yield _Test("pairs are labelled 1", counts["pairs_labelled_1"], pairs, 0.5, 1, tolerance(pairs / 4))
