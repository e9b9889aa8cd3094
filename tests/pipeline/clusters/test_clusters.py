"""What a build does on any cluster. test_flink.py, test_spark.py and test_hosts.py have the real ones."""

import pytest

from maskmill.pipeline import build
from maskmill.schemas import Config, DataError, MaskmillError, UsageError, storage
from maskmill.transforms.read.files import workload
from maskmill.transforms.shuffle import transform as shuffle
from maskmill.transforms.tokenize.pieces import DocumentTokenizer
from support.cluster_jobs import assert_same_dataset
from support.plans import ON_A_CLUSTER
from support.toy import toy_documents, write_jsonl, write_tokenizer

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("temporary_folder")]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(workload, "_SMALLEST", 15_000)
    monkeypatch.setattr("maskmill.transforms.tokenize.transform.use_one_thread", lambda: None)
    corpus = write_jsonl(tmp_path / "corpus.jsonl", toy_documents(200))
    config = Config(tokenizer=write_tokenizer(tmp_path), max_seq_length=64, num_shards=2)
    return lambda output, **options: build(corpus, output, config, **options)


def tokenizing(monkeypatch, *, fails_at=None):
    calls, tokenize = [], DocumentTokenizer.tokenize

    def counted(*arguments):
        calls.append(1)
        if len(calls) == fails_at:
            raise ValueError("lost")
        return tokenize(*arguments)

    monkeypatch.setattr(DocumentTokenizer, "tokenize", counted)
    return calls


@pytest.mark.parametrize("in_a_bucket", [False, True])
def test_a_rerun_keeps_the_finished_tasks_and_leaves_nothing(
    run, tmp_path, monkeypatch, s3_bucket, temporary_folder, in_a_bucket
):
    output, calls = f"{s3_bucket if in_a_bucket else tmp_path}/out", tokenizing(monkeypatch)
    run(tmp_path / "local", workers=1)
    tasks = len(calls)
    with monkeypatch.context() as patch, pytest.raises(MaskmillError, match="Workflow failed"):  # noqa: PT012
        tokenizing(patch, fails_at=3)
        run(output, beam_options=ON_A_CLUSTER)
    storage.delete(storage.list_files(f"{output}/.maskmill-work/runs")[0].location)
    calls.clear()
    run(output, beam_options=ON_A_CLUSTER)
    assert len(calls) == tasks - 1
    assert_same_dataset(output, tmp_path / "local")
    assert [path for path in temporary_folder.rglob("*") if path.suffix != ".log"] == []


@pytest.mark.parametrize("kind", [DataError, UsageError])
@pytest.mark.parametrize("options", [ON_A_CLUSTER, []])
def test_a_refusal_at_the_census_arrives_whole_and_keeps_the_tokenizing(
    run, tmp_path, monkeypatch, kind, options
):
    message = "; ".join(f"café {n}.txt: ValueError: \"odd\" [while running 'x']" for n in range(3000))

    def refuse(*_):
        raise kind(message)

    with monkeypatch.context() as patch, pytest.raises(kind) as caught:  # noqa: PT012
        patch.setattr(shuffle, "plan_datasets", refuse)
        run(tmp_path / "out", beam_options=options)
    assert caught.value.message == message
    calls = tokenizing(monkeypatch)
    assert run(tmp_path / "out", beam_options=options).shards
    assert calls == []


def test_options_without_effect_are_refused(run, tmp_path):
    for name, value in {"workers": 2, "temp_dir": tmp_path}.items():
        with pytest.raises(UsageError, match=f"^{name}=.* no effect on a cluster"):
            run(tmp_path / "out", beam_options=ON_A_CLUSTER, **{name: value})
    with pytest.raises(UsageError, match=r"^--parallelism has no effect on a local build; .* --runner"):
        run(tmp_path / "out", beam_options=["--parallelism=4"])
    assert not (tmp_path / "out").exists()
