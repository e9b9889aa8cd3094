import pickle

import apache_beam as beam
import pytest

from maskmill.schemas import MaskmillError
from maskmill.transforms.runtime import versions
from maskmill.transforms.runtime.context import site_of

HERE = versions.installed_versions()


def load_on(worker, monkeypatch):
    sent = pickle.dumps(site_of(beam.Pipeline("FlinkRunner", argv=[])).monitor)
    monkeypatch.setattr(versions, "installed_versions", lambda: worker)
    return pickle.loads(sent)


@pytest.mark.parametrize("change", [{"code": "0" * 8}, {"recipe": 99}, {"tokenizers": "9.0.0"}])
def test_a_worker_with_other_code_refuses_a_step_and_names_both(change, monkeypatch):
    with pytest.raises(MaskmillError) as caught:
        load_on(HERE._replace(**change), monkeypatch)
    assert f"has {HERE._replace(**change)}, but the job was submitted with {HERE};" in str(caught.value)


def test_another_minor_version_of_tokenizers_is_accepted(monkeypatch):
    assert load_on(HERE._replace(tokenizers=f"{HERE.tokenizers[0]}.99.0"), monkeypatch).guard
