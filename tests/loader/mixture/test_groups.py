import itertools
import shutil

import pytest

from maskmill.loader.mixture.sources import open_mixture
from maskmill.schemas import DataError, Mixture, Phase, UsageError, read_mixture
from support.notes import noted
from support.plain import MixtureLoader
from support.synthetic import write_dataset

ROWS = {"web/en": 160, "web/de": 40, "web/fr": 10, "books": 50}


@pytest.fixture
def root(tmp_path):
    """Its name has characters of a pattern."""
    for seed, (name, rows) in enumerate(ROWS.items()):
        write_dataset(tmp_path / "a [1]" / name, [rows], [3] * (rows > 10), seed=seed)
    (tmp_path / "a [1]/web/logs").mkdir()
    (tmp_path / "a [1]/web/logs/build.log").touch()
    return tmp_path / "a [1]"


def mixture(root, *phases):
    return Mixture(sources={"web": root / "web/*", "books": root / "books"}, phases=phases)


def shares_of(root, **phase):
    sources, (plan,) = open_mixture(mixture(root, Phase(**phase)))
    return {s.name: share for s, share in zip(plan.sources, plan.shares, strict=True)}, {
        s.name: s.tokens for s in sources
    }


def test_the_exponent_divides_a_groups_share(root):
    shares, tokens = shares_of(root, weights={"web": 9, "books": 1}, size_exponent=0.3)
    assert list(tokens) == ["web/de", "web/en", "web/fr", "books"]
    powers = {name: count**0.3 for name, count in tokens.items() if name != "books"}
    assert shares == pytest.approx(
        {n: 0.9 * p / sum(powers.values()) for n, p in powers.items()} | {"books": 0.1}
    )


def test_a_member_may_be_named_beside_its_group_or_alone(root):
    shares, _ = shares_of(root, weights={"web": 2, "web/en": 1, "web/fr": 0})
    assert shares == pytest.approx({"web/de": 2 / 3, "web/en": 1 / 3})
    assert shares_of(root, sources=["web", "web/en", "books"]) == shares_of(root)
    assert shares_of(root, sources=["web/fr"])[0] == {"web/fr": 1}
    with pytest.raises(UsageError, match=r"'web/enn'.*did you mean 'web/en'"):
        shares_of(root, sources=["web/enn"])


def test_a_pattern_gives_the_batches_of_its_members_listed_by_name(root):
    (root / "recipe.toml").write_text('[sources]\nweb = "web/*"\nbooks = "books"')
    listed = Mixture(sources={name: root / name for name in ROWS})
    grouped, named = (
        MixtureLoader(m, batch_size=8, framework="numpy")
        for m in (read_mixture(root / "recipe.toml"), listed)
    )
    assert [b["input_ids"].tolist() for b in grouped] == [b["input_ids"].tolist() for b in named]


def test_a_pattern_works_in_a_bucket(bucket):
    for name in ("en", "de"):
        write_dataset(f"{bucket}/web/{name}/512", [20])
    sources, _ = open_mixture(Mixture(sources={"web": f"{bucket}/web/*/512"}))
    assert [source.name for source in sources] == ["web/de/512", "web/en/512"]


def test_an_unfinished_member_or_no_member_is_an_error(root):
    with pytest.raises(UsageError, match="matches no dataset"):
        open_mixture(Mixture(sources={"web": root / "web/x*"}))
    (root / "web/de/manifest.json").unlink()
    with pytest.raises(DataError, match=r"'web/de'.*unfinished"):
        open_mixture(mixture(root))


@pytest.mark.parametrize("steps", [2, 9])
def test_a_folder_that_appears_later_never_changes_a_resumed_run_in_silence(root, steps):
    recipe = mixture(root, Phase(sources=["books"]), Phase(sources=["web"]))
    loader = MixtureLoader(recipe, batch_size=8, framework="numpy")
    list(itertools.islice(loader, steps))
    shutil.copytree(root / "web/de", root / "web/it")
    resumed = MixtureLoader(recipe, batch_size=8, framework="numpy")
    with (
        pytest.raises(DataError, match=r"new source 'web/it'.*a pattern must match")
        if loader.phase
        else noted(r"'web' matched other folders.*3 datasets.*now 4")
    ):
        resumed.load_state_dict(loader.state_dict())


def test_a_source_without_validation_rows_is_left_out_and_named(root):
    with noted("left out of validation: web/fr$"):
        folders = MixtureLoader(mixture(root), batch_size=8, framework="numpy").validation_folders()
    assert folders == {name: str(root / name) for name in ("web/de", "web/en", "books")}
