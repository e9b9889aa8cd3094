import itertools

import pytest
from torch.utils.data import DataLoader

from maskmill.loader import MixtureDataset
from maskmill.pipeline.cli import main
from maskmill.schemas import Mixture, Phase, UsageError
from support.plain import Collator, MixtureLoader
from support.synthetic import bag, rows_of, write_dataset


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    path = write_dataset(tmp_path_factory.mktemp("rows"), [60], max_seq_length=100, packing="none").path
    return Mixture(sources={"a": path}, phases=[Phase(masked_lm_prob=0.5), Phase(masked_lm_prob=[0.6, 0.1])])


def test_each_row_has_the_rate_of_its_place_in_the_phase(mixture):
    loader = MixtureLoader(mixture, batch_size=1)
    for number, batch in enumerate(loader, -60):
        rate, length = 0.5 if number < 0 else 0.6 - 0.5 * number / 59, int((batch["sequence_ids"] > 0).sum())
        assert loader.mask_rate == pytest.approx(rate)
        assert (batch["labels"] != -100).sum() == pytest.approx(max(1, length * rate), abs=0.501)
    assert number == 59


def test_it_is_the_same_after_a_resume_on_other_ranks_and_in_a_dataloader(mixture):
    unbroken, first = rows_of(*MixtureLoader(mixture, batch_size=10)), MixtureLoader(mixture, batch_size=10)
    rows = rows_of(*itertools.islice(first, 9))
    for rank in range(2):
        resumed = MixtureLoader(mixture, batch_size=3, rank=rank, world_size=2)
        resumed.load_state_dict(first.state_dict())
        rows += rows_of(*resumed)
    first.close()
    assert bag(rows) == bag(unbroken)
    assert rows_of(*DataLoader(MixtureDataset(mixture), 10, collate_fn=Collator(mixture))) == unbroken


def test_a_file_gives_it_as_a_list_of_two(mixture, tmp_path, capsys):
    (tmp_path / "a.toml").write_text(
        f'sources.a = "{mixture.sources["a"]}"\n[[phases]]\nmasked_lm_prob = [0.3, 0.15]'
    )
    assert main(["mix", str(tmp_path / "a.toml")]) == 0
    assert "30% to 15% masked" in capsys.readouterr().out
    for wrong in ([0.3], [0.3, 0], [0.3, 0.2, 0.1]):
        with pytest.raises(UsageError, match="masked_lm_prob can't be"):
            Phase(masked_lm_prob=wrong)
