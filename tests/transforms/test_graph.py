"""The public PTransforms, in pipelines such as users write."""

import concurrent.futures
import dataclasses
import os
import pickle
import subprocess
import sys

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.metrics import MetricsFilter
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.portability.fn_api_runner.fn_runner import RunnerResult
from apache_beam.runners.portability.prism_runner import PrismRunner
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.typehints import TypeCheckError

from maskmill.schemas import Config, UsageError, storage
from maskmill.transforms import Mask, Pack, ReadDocuments, Shuffle, Tokenize, Write, WriteShards
from maskmill.transforms.read.files import workload
from maskmill.transforms.runtime.destination import Destination
from maskmill.transforms.runtime.site import Parcel
from maskmill.transforms.shuffle import groups, run_file
from maskmill.transforms.tokenize import batching
from maskmill.transforms.write import transform as write
from support import ROOT
from support.building import build_toy, files_in
from support.decoded import manifest_of, rows_of, shard_bytes
from support.toy import toy_documents, write_jsonl, write_tokenizer

DOCUMENTS = toy_documents(200)
OPTIONS = {"max_seq_length": 64, "shard_tokens": 4000, "validation_fraction": 0.1, "dupe_factor": 2}


def new_pipeline(**options):
    return beam.Pipeline(FnApiRunner(), PipelineOptions([], **options))


def run(source, output, config, writer_config=None, **options):
    pipeline = new_pipeline(**options)
    _ = pipeline | source | Tokenize(config) | WriteShards(output, writer_config or config)
    result = pipeline.run()
    counters = result.metrics().query(MetricsFilter().with_namespace("maskmill"))["counters"]
    return {counter.key.metric.name: counter.committed for counter in counters}


@pytest.fixture
def config(tmp_path):
    return Config(tokenizer=write_tokenizer(tmp_path), **OPTIONS)


@pytest.mark.parametrize(("objective", "group_count"), [("mlm", 1), ("nsp", 32)])
def test_a_shuffle_in_a_bucket_gives_the_local_dataset_and_leaves_nothing(
    tmp_path, monkeypatch, config, objective, group_count, bucket
):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", [*DOCUMENTS, *DOCUMENTS[:9], ""])
    local = build_toy(tmp_path, corpus, objective=objective, **OPTIONS)
    monkeypatch.setattr(groups, "_MOST_GROUPS", group_count)
    monkeypatch.setattr(run_file, "PAGE_BYTES", 1000)
    monkeypatch.setattr(workload, "_SMALLEST", 30_000)
    monkeypatch.setattr(batching, "_BATCH_BYTES", 1)
    monkeypatch.setattr("maskmill.transforms.tokenize.blocks.BLOCK_BYTES", 5000)
    config = Config(**vars(config) | {"objective": objective})
    counters = run(ReadDocuments(corpus, config), tmp_path / "out", config, temp_location=f"{bucket}/temp")
    assert storage.list_files(bucket) == []
    assert shard_bytes(tmp_path / "out") == shard_bytes(local)
    assert manifest_of(tmp_path / "out") == manifest_of(local)
    assert files_in(tmp_path / "out") == files_in(local)
    assert (counters["in.documents"], counters["dropped.empty_texts"]) == (209, 1)
    assert counters["train.rows"] == manifest_of(local)["counts"]["train"]["rows"]


@pytest.mark.parametrize("objective", ["mlm", "nsp"])
@pytest.mark.parametrize("in_a_bucket", [False, True])
def test_a_users_step_sees_the_real_rows_even_after_a_reshuffle(
    tmp_path, config, objective, in_a_bucket, s3_bucket
):
    config = dataclasses.replace(config, objective=objective)
    dataset = build_toy(tmp_path, DOCUMENTS, objective=objective, **OPTIONS)
    stored = [(split, row) for split in ("train", "validation") for row in rows_of(dataset, split)]
    unmasked = [(split, {k: v for k, v in row.items() if "masked" not in k}) for split, row in stored]

    def rows(shard):
        return [repr((shard.split, row)) for batch in shard.batches() for row in batch.to_pylist()]

    def holds(expected):
        expected = sorted(map(repr, expected))
        return lambda found: equal_to([expected])([sorted(found)])

    with new_pipeline(temp_location=s3_bucket if in_a_bucket else None) as pipeline:
        packed = pipeline | beam.Create(DOCUMENTS) | Tokenize(config) | Shuffle(config) | Pack(config)
        masked = packed | beam.Reshuffle() | Mask(config)
        assert_that(packed | "Packed" >> beam.FlatMap(rows), holds(unmasked), label="Rows")
        assert_that(masked | "Masked" >> beam.FlatMap(rows), holds(stored), label="Masks")
    assert len(stored) > 100


def test_one_pack_feeds_several_masks_and_leaves_no_temporary_file(tmp_path, config):
    changes = {"spans": {"masking": "span", "dupe_factor": 1}, "thirty": {"masked_lm_prob": 0.3}}
    with new_pipeline() as pipeline:
        packed = pipeline | beam.Create(DOCUMENTS) | Tokenize(config) | Shuffle(config) | Pack(config)
        for name, changed in changes.items():
            own = dataclasses.replace(config, **changed)
            _ = packed | f"Mask {name}" >> Mask(own) | f"Write {name}" >> Write(tmp_path / name, own)
    for name, changed in changes.items():
        assert shard_bytes(tmp_path / name) == shard_bytes(
            build_toy(tmp_path, DOCUMENTS, **OPTIONS | changed)
        )
    assert not os.path.exists(pipeline.local_tempdir)


@pytest.mark.parametrize("runner", ["FlinkRunner", "SparkRunner"])
def test_on_a_cluster_the_shuffle_needs_a_temp_location(config, runner):
    blocks = beam.Pipeline(runner, argv=[]) | beam.Create(DOCUMENTS) | Tokenize(config)
    with pytest.raises(UsageError, match="give Beam's --temp_location"):
        _ = blocks | Shuffle(config)


@pytest.mark.parametrize(
    ("step", "changes"),
    [
        ("Shuffle", {"seed": 1}),
        ("Pack", {"max_seq_length": 32}),
        ("Mask", {"objective": "nsp"}),
        ("Write", {"masked_lm_prob": 0.3}),
        ("Write", {"validation_fraction": 0.2}),
    ],
)
def test_a_step_refuses_other_values_of_the_options_that_it_shares(tmp_path, config, step, changes):
    configs = dict.fromkeys(("Shuffle", "Pack", "Mask", "Write"), config)
    configs[step] = dataclasses.replace(config, **changes)
    pipeline = new_pipeline()
    shards = pipeline | beam.Create(DOCUMENTS) | Tokenize(config) | Shuffle(configs["Shuffle"])
    _ = shards | Pack(configs["Pack"]) | Mask(configs["Mask"]) | Write(tmp_path / "out", configs["Write"])
    with pytest.raises(Exception, match=f"{step} and an earlier step .* {next(iter(changes))} is"):
        pipeline.run()


@pytest.mark.parametrize("dropped", [0, 1])
def test_a_shard_that_a_users_step_drops_stops_the_commit(tmp_path, config, dropped):
    pipeline = new_pipeline()
    shards = pipeline | beam.Create(DOCUMENTS) | Tokenize(config) | Shuffle(config) | Pack(config)
    kept = shards | beam.Filter(lambda shard: shard.split != ("train", "validation")[dropped])
    _ = kept | Mask(config) | Write(tmp_path / "out", config)
    with pytest.raises(Exception, match="no manifest is written"):
        pipeline.run()


def test_strings_are_cleaned_as_files_are_whatever_their_windows(tmp_path, config):
    texts = [f" {text}\n".replace("\n", "\r\n") for text in DOCUMENTS] + [" "]
    source = beam.Create(texts) | beam.Map(lambda text: beam.window.TimestampedValue(text, len(text)))
    run(source | beam.WindowInto(beam.window.FixedWindows(100)), tmp_path / "out", config)
    assert shard_bytes(tmp_path / "out") == shard_bytes(build_toy(tmp_path, DOCUMENTS, **OPTIONS))
    assert manifest_of(tmp_path / "out")["counts"]["dropped"] == {"empty_texts": 1}


def test_steps_that_run_twice_at_once_change_nothing(tmp_path, monkeypatch, config):
    local = build_toy(tmp_path, DOCUMENTS, **OPTIONS)

    def twice_at_once_and_again(step):
        def repeated(*arguments):
            with concurrent.futures.ThreadPoolExecutor(2) as pool:
                first, second = pool.map(lambda _: step(*arguments), range(2))
            assert first == second == step(*arguments)
            return first

        return repeated

    monkeypatch.setattr(write, "write_shard", twice_at_once_and_again(write.write_shard))
    monkeypatch.setattr(write, "commit", twice_at_once_and_again(write.commit))
    run(beam.Create(DOCUMENTS), tmp_path / "out", config)
    assert shard_bytes(tmp_path / "out") == shard_bytes(local)
    assert files_in(tmp_path / "out") == files_in(local)


def test_a_commit_survives_a_second_attempt_that_overtakes_it(tmp_path, monkeypatch, config):
    local = build_toy(tmp_path, DOCUMENTS, **OPTIONS)
    commit, publish, attempts = write.commit, Destination.publish, []

    def overtaken_publish(destination, file, name):
        if name == "manifest.json" and attempts:
            commit(*attempts.pop())
        publish(destination, file, name)

    monkeypatch.setattr(write, "commit", lambda *arguments: attempts.append(arguments) or commit(*arguments))
    monkeypatch.setattr(Destination, "publish", overtaken_publish)
    run(beam.Create(DOCUMENTS), tmp_path / "out", config)
    assert not attempts
    assert manifest_of(tmp_path / "out")["fingerprint"] == manifest_of(local)["fingerprint"]
    assert files_in(tmp_path / "out") == files_in(local)


def test_other_elements_than_text_are_refused_when_the_pipeline_is_built(tmp_path, config):
    with pytest.raises(TypeCheckError):
        run(beam.Create([{"text": "ba"}]), tmp_path / "out", config)


def test_two_configs_in_one_pipeline_are_refused(tmp_path, config):
    with pytest.raises(Exception, match="different configs"):
        run(beam.Create(DOCUMENTS), tmp_path / "out", config, Config(**vars(config) | {"seed": 1}))


def test_an_empty_collection_is_an_error(tmp_path, config):
    with pytest.raises(Exception, match="the corpus is empty"):
        run(beam.Create(["ba"]) | beam.Filter(lambda text: False), tmp_path / "out", config)


def test_a_dataset_is_not_replaced_unasked(tmp_path, config):
    with pytest.raises(UsageError, match="overwrite"):
        run(beam.Create(DOCUMENTS), build_toy(tmp_path, DOCUMENTS[:3]), config)


def test_the_example_filters_and_writes(tmp_path, config):
    (tmp_path / "lines.txt").write_text("too short\nba ko mi lu ra ti\nse no ba ko mi\n")
    arguments = [tmp_path / "lines.txt", "--tokenizer", config.tokenizer, "--output", tmp_path / "out"]
    subprocess.run([sys.executable, ROOT / "examples/own_pipeline.py", *arguments], check=True)
    assert manifest_of(tmp_path / "out")["counts"]["in"]["documents"] == 2


class JobInTheBackground:
    """As Prism's result: `run_pipeline` returns it at once. This job starts only when someone waits for it."""

    state = "RUNNING"

    def __init__(self, pipeline, options):
        self.wait_until_finish = lambda: FnApiRunner().run_pipeline(pipeline, options).state


def test_a_plain_pipeline_gives_the_same_shards_where_it_is_handed_to_prism(tmp_path, monkeypatch, config):
    """PRISM may name the real program, which listens on all interfaces: give it a network namespace."""
    if not (program := os.environ.get("PRISM")):
        monkeypatch.setattr(PrismRunner, "run_pipeline", JobInTheBackground)
    corpus = write_jsonl(tmp_path / "corpus.jsonl", DOCUMENTS)
    with beam.Pipeline(options=PipelineOptions([], prism_location=program)) as pipeline:
        _ = (
            pipeline
            | ReadDocuments(corpus, config)
            | Tokenize(config)
            | WriteShards(tmp_path / "out", config)
        )
    assert not isinstance(pipeline.result, RunnerResult)
    assert "run_pipeline" not in vars(pipeline.runner)
    assert shard_bytes(tmp_path / "out") == shard_bytes(build_toy(tmp_path, corpus, **OPTIONS))
    assert not os.path.exists(pipeline.local_tempdir)


def test_a_parcel_shares_its_large_arrays_and_keeps_them_writable(tmp_path):
    parcel = pickle.loads(pickle.dumps(Parcel((np.arange(2**18), np.arange(3)), str(tmp_path))))
    large, small = parcel.open()
    large[0] = 7
    assert (large[:3].tolist(), small.tolist(), parcel.open()[0][0]) == ([7, 1, 2], [0, 1, 2], 0)
    assert sorted(path.stat().st_size for path in tmp_path.iterdir())[1:] == [large.nbytes]
