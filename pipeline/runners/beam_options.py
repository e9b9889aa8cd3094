"""Beam's own options, read strictly: Beam itself ignores whatever it doesn't know."""

import argparse
import difflib
import itertools
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn, TypeAlias

from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from maskmill.pipeline.runners.beam_internals import PlainPipeline, add_beam_arguments, as_given
from maskmill.schemas.errors import UsageError

BeamOptions: TypeAlias = Sequence[str] | PipelineOptions
Given = dict[str, Any]  # the options that the user set, by Beam's name for each

# What the job servers add to the options that Python defines. `bool` marks a flag without a value.
FLINK_JOB_SERVER_OPTIONS: dict[str, type] = {
    "allow_non_restored_state": bool,
    "attached_mode": bool,
    "auto_balance_write_files_sharding_enabled": bool,
    "auto_watermark_interval": int,
    "checkpoint_timeout_millis": int,
    "checkpointing_interval": int,
    "checkpointing_mode": str,
    "disable_metrics": bool,
    "enable_heap_dumps": bool,
    "enable_stable_input_drain": bool,
    "environment_expiration_millis": int,
    "execution_mode_for_batch": str,
    "execution_retry_delay": int,
    "externalized_checkpoints_enabled": bool,
    "fail_on_checkpointing_errors": bool,
    "faster_copy": bool,
    "file_input_split_max_size_m_b": int,
    "finish_bundle_before_checkpointing": bool,
    "flink_conf_dir": str,
    "force_slot_sharing_group": bool,
    "force_unaligned_checkpoint_enabled": bool,
    "job_check_interval_in_secs": int,
    "latency_tracking_interval": int,
    "load_balance_bundles": bool,
    "max_bundle_size": int,
    "max_bundle_time_mills": int,
    "min_pause_between_checkpoints": int,
    "num_concurrent_checkpoints": int,
    "number_of_execution_retries": int,
    "object_reuse": bool,
    "operator_chaining": bool,
    "re_iterable_group_by_key_result": bool,
    "report_checkpoint_duration": str,
    "retain_docker_containers": bool,
    "retain_externalized_checkpoints_on_cancellation": bool,
    "savepoint_path": str,
    "semi_persist_dir": str,
    "shutdown_sources_after_idle_ms": int,
    "source_static_split_threshold_mb": int,
    "state_backend": str,
    "state_backend_factory": str,
    "state_backend_storage_path": str,
    "unaligned_checkpoint_enabled": bool,
    "use_data_stream_for_batch": bool,
}
SPARK_JOB_SERVER_OPTIONS: dict[str, type] = {
    "app_name": str,
    "batch_interval_millis": int,
    "bundle_size": int,
    "cache_disabled": bool,
    "checkpoint_dir": str,
    "checkpoint_duration_millis": int,
    "enable_spark_metric_sinks": bool,
    "max_records_per_batch": int,
    "min_read_time_millis": int,
    "prefer_group_by_key_to_handle_huge_values": bool,
    "read_time_percentage": str,
    "spark_master": str,
    "storage_level": str,
    "streaming_timeout_ms": int,
    "uses_provided_spark_context": bool,
}

_LOCAL_RUNNERS = {"direct", "bundlebaseddirect", "switchingdirect", "fnapi"}
_ENVIRONMENTS = ("DOCKER", "EXTERNAL", "PROCESS", "LOOPBACK")
_RUNNER_OF_OPTION = {
    "dataflow_endpoint": "DataflowRunner",
    "flink_master": "FlinkRunner",
    "job_endpoint": "FlinkRunner or PortableRunner",
    "region": "DataflowRunner",
    "spark_master_url": "SparkRunner",
}
_REFUSED = {
    "streaming": "a build is a batch job",
    "use_data_stream_for_batch": "Flink would then run the build as a streaming job",
    "spark_master": "Beam's Python SDK calls it --spark_master_url",
    "no_wait_until_finish": "a build waits for its job, to keep other builds out of the output folder",
}


class _BeamParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)

    def add_value_provider_argument(self, *names: str, **settings: Any) -> None:
        self.add_argument(*names, **settings)


def _parser(*, with_callers_options: bool) -> _BeamParser:
    parser = _BeamParser(add_help=False, allow_abbrev=False, conflict_handler="resolve")
    for name, kind in (FLINK_JOB_SERVER_OPTIONS | SPARK_JOB_SERVER_OPTIONS).items():
        if kind is bool:
            parser.add_argument(f"--{name}", action="store_true")
        else:
            parser.add_argument(f"--{name}", type=kind)
    add_beam_arguments(parser, with_callers_options=with_callers_options)
    parser.add_argument("--dry_run", nargs="?", const="true")  # Beam wants a value, and takes any as yes
    for action in parser._actions:
        action.required = False
    return parser


def pipeline_options(options: BeamOptions, defaults: Sequence[str] = ()) -> PipelineOptions:
    """A copy of the options, in which `defaults` fill in what they don't set."""
    arguments, keywords, _ = _read(options)
    return PipelineOptions([*defaults, *_with_dry_run_value(arguments)], **keywords)


def new_pipeline(runner: object, options: BeamOptions, defaults: Sequence[str]) -> PlainPipeline:
    complete = pipeline_options(options, defaults)
    try:
        return PlainPipeline(runner, complete)
    except ValueError as error:
        reasons = str(error).removeprefix("Pipeline has validations errors:")
        raise UsageError(f"Beam refuses these options: {' '.join(reasons.split())}") from None


def given_options(options: BeamOptions) -> Given:
    """The options that the user set, without defaults. A wrong one is a UsageError."""
    return _read(options)[2]


def _read(options: BeamOptions) -> tuple[list[str], Given, Given]:
    """The command-line arguments, what a `PipelineOptions` was given as keywords or attributes, and both."""
    if isinstance(options, str):
        raise UsageError("Beam's options must be a list of arguments, not one string")
    flags, stored = (options, {}) if isinstance(options, Sequence) else as_given(options)
    arguments = list(sys.argv[1:] if flags is None else flags)
    if not arguments and not stored:  # the usual case, and the parser takes time to make
        return [], {}, {}
    parser = _parser(with_callers_options=not isinstance(options, Sequence))
    try:
        parsed = vars(parser.parse_known_args(arguments)[0])
        for action in parser._actions:
            action.default = argparse.SUPPRESS
        given, unknown = parser.parse_known_args(arguments)
    except UsageError:
        raise
    except (ValueError, TypeError) as error:  # some of Beam's actions parse JSON unguarded
        raise UsageError(f"a Beam option has a malformed value: {error}") from None
    keywords = {name: value for name, value in stored.items() if name not in parsed or value != parsed[name]}
    for argument in [*unknown, *(f"--{name}" for name in keywords if name not in parsed)]:
        message = _describe_unknown(argument, list(parser._option_string_actions))
        # Without flags Beam reads sys.argv, which also holds the program's own arguments.
        if flags is not None or argument not in arguments or "did you mean" in message:
            raise UsageError(message)
    return arguments, keywords, vars(given) | keywords


def _describe_unknown(argument: str, known: list[str]) -> str:
    if not argument.startswith("-"):
        return f"unexpected argument {argument!r}: no option before it takes a value"
    name = argument.partition("=")[0]
    close = difflib.get_close_matches(name.replace("-", "_").replace("_", "-", 2), known, n=1, cutoff=0.85)
    return f"unknown option {name}" + (f"; did you mean {close[0]}?" if close else "; see --help")


def _with_dry_run_value(arguments: Sequence[str]) -> list[str]:
    """The arguments, with a bare `--dry_run` spelled as Beam needs it."""
    return [
        "--dry_run=true" if argument == "--dry_run" and following.startswith("-") else argument
        for argument, following in itertools.pairwise([*arguments, "--"])
    ]


def runner_kind(runner: str | None) -> str:
    """One name for all spellings of a runner: `flink` for Flink, FlinkRunner and the class's full name."""
    name = (runner or "direct").rpartition(".")[2].lower().removesuffix("runner").removeprefix("test")
    return "direct" if name in _LOCAL_RUNNERS else name


def check_beam_options(options: BeamOptions) -> None:
    """Raises UsageError unless every argument belongs to a Beam option, in full and with a valid value."""
    given = given_options(options)
    runner = given.get("runner")
    known = {runner_kind(name) for name in StandardOptions.KNOWN_RUNNER_NAMES}
    if runner is not None and "." not in runner and (not runner or runner_kind(runner) not in known):
        raise UsageError(
            f"unknown --runner {runner!r}; use DirectRunner, FlinkRunner, SparkRunner or DataflowRunner"
        )
    environment = given.get("environment_type", "DOCKER")
    if environment not in _ENVIRONMENTS and not environment.startswith("beam:env:"):
        raise UsageError(f"unknown --environment_type {environment!r}; use one of {', '.join(_ENVIRONMENTS)}")
    for name, reason in _REFUSED.items():
        if given.get(name):
            raise UsageError(f"--{name} can't be used: {reason}")
    if any(re.search(r"data_buffer_time_limit_ms=0*[1-9]", name) for name in given.get("experiments") or ()):
        raise UsageError(
            "with the experiment data_buffer_time_limit_ms, Beam's workers lose data; leave it out"
        )
    for name, needed in _RUNNER_OF_OPTION.items():
        if name in given and runner is None:
            raise UsageError(f"--{name} is for a cluster, but no runner is named; add --runner {needed}")
    # Each of these means "don't run it", and the runners that don't know it would run the job regardless.
    kind = runner_kind(runner)
    if given.get("dry_run") and kind == "direct":
        raise UsageError("--dry_run checks a job for a cluster; for a local build, use maskmill plan")
    if "template_location" in given and kind != "dataflow":
        raise UsageError("--template_location needs --runner DataflowRunner")
    if "output_executable_path" in given and kind not in ("flink", "spark", "portable"):
        raise UsageError("--output_executable_path needs --runner FlinkRunner or SparkRunner")


def cluster_options(given: Given) -> list[str]:
    """Those of Beam's options that a local build has no use for. The calling program may have others of its own."""
    names = [name for name in given if name != "runner" and not name.startswith("direct_")]
    beams = {action.dest for action in _parser(with_callers_options=False)._actions} if names else set()
    return sorted(beams.intersection(names))


def is_local(options: BeamOptions) -> bool:
    """Whether the options ask for no runner, or for the DirectRunner in any of its spellings."""
    return runner_kind(given_options(options).get("runner")) == "direct"
