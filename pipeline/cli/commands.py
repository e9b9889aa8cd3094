"""The `maskmill` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import argparse
import difflib
import gc
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from maskmill.pipeline.cli.dataset_commands import add_dataset_commands
from maskmill.pipeline.cli.evaluate import add_evaluate_command
from maskmill.pipeline.cli.mix import add_mix_command
from maskmill.pipeline.cli.options import (
    SWITCH,
    TRUTH,
    UNCLEAR_TRUTH,
    add_build_options,
    add_config_options,
    add_run_options,
    build_call,
    picked,
    truth,
)
from maskmill.pipeline.cli.train import add_train_command
from maskmill.pipeline.cli.train_tokenizer import add_train_tokenizer_command
from maskmill.pipeline.console.escaping import print_json, print_lines, printable
from maskmill.pipeline.console.progress import say
from maskmill.pipeline.console.sources import sources_json, sources_lines
from maskmill.pipeline.console.summary import counted, entry_line, summary_json, summary_lines
from maskmill.pipeline.runners.beam_import import import_beam
from maskmill.schemas.config import MASKING_OPTIONS
from maskmill.schemas.errors import MaskmillError, UsageError
from maskmill.schemas.manifest import Manifest


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which a scheduler sends at a job's time limit, ends a command as Ctrl-C does."""


def _terminate(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second one must not cut the clean-up short
    raise _Terminated


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # slow to import

        print("maskmill", version("maskmill"))
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    return _main(list(sys.argv[1:] if argv is None else argv), owns_process=False)


def _main(words: list[str], *, owns_process: bool) -> int:
    try:
        arguments = _parse(words)
        arguments.needs_connectors = bool(arguments.beam_options) or not owns_process
        status: int = arguments.run(arguments)
        sys.stdout.flush()
        return status
    except MaskmillError as error:
        say(f"maskmill: error: {error.message}")
        return error.exit_status
    except KeyboardInterrupt as stop:
        resumes = "; the same command resumes it" if words[:1] in (["build"], ["remask"], ["train"]) else ""
        is_terminated = isinstance(stop, _Terminated)
        say(f"maskmill: {'terminated' if is_terminated else 'interrupted'}{resumes}")
        return 128 + (signal.SIGTERM if is_terminated else signal.SIGINT)
    except BrokenPipeError:  # as after `| head`
        return 1
    except OSError as error:  # builds explain their own files' errors, so theirs come from printing
        is_built = "; the dataset is complete" if words[:1] in (["build"], ["remask"]) else ""
        say(f"maskmill: error: {error.filename or 'standard output'}: {error.strerror or error}{is_built}")
        return 1


def run() -> NoReturn:
    """The process's entry point."""
    # Arrow's own allocator holds on to memory that the next step could use.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    gc.set_threshold(100_000)  # the imports make a great many objects and no garbage
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        if getattr(sys, name) is None:  # closed: the next file to be opened would take its place
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
            setattr(sys, name, open(descriptor, "w"))  # noqa: SIM115
    signal.signal(signal.SIGTERM, _terminate)
    if sys.argv[1:2] in (["build"], ["plan"], ["remask"]):
        from maskmill.pipeline.runners import launcher

        launcher.may_fork = True
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # unused, its threads would spin on each core
    status = _main(sys.argv[1:], owns_process=True)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # or Python would try again as it exits, and print a traceback
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    if "torch" not in sys.modules:  # some of its libraries would complain of leaks
        gc.freeze()  # or the interpreter would spend a third of a second collecting Beam's objects as it exits
    sys.exit(status)


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(prog="maskmill", description="Raw text to packed, statically masked Arrow shards.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    parsers = {}

    def add(name: str, run: Callable[[argparse.Namespace], int], help: str) -> _Parser:
        command = parsers[name] = commands.add_parser(
            name,
            help=help,
            description=f"{help[0].upper()}{help[1:]}.",
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )
        command.set_defaults(run=run)
        command.add_argument("--json", default=False, **SWITCH, help="print the result as JSON")
        return command

    build = add("build", _build, "turn text into a dataset")
    build.usage = "maskmill build INPUT... --tokenizer NAME --output DIR [options] [Beam's own options]"
    add_build_options(build)

    remask = add("remask", _remask, "give an mlm dataset other masks, without tokenizing again")
    remask.epilog = "An option that is not given keeps the dataset's value."
    remask.add_argument("dataset", metavar="DIR")
    add_run_options(remask)
    add_config_options(remask, (*MASKING_OPTIONS, "allow"), show_defaults=False)
    add_dataset_commands(add)
    add_mix_command(add)
    add_train_tokenizer_command(add)
    add_train_command(add)
    add_evaluate_command(add)
    return parser, parsers


def _parse(argv: list[str]) -> argparse.Namespace:
    parser, commands = _parsers()
    if not argv or argv[0] not in commands:
        return parser.parse_args(argv)
    command = commands[argv[0]]
    ours, others = _sort_arguments(argv[1:], command._option_string_actions)
    arguments = command.parse_intermixed_args(ours)
    if others:
        _check_other_options(
            others,
            list(command._option_string_actions),
            takes_beam_options=argv[0] in ("build", "plan", "remask"),
        )
    arguments.beam_options = others
    return arguments


def _sort_arguments(argv: list[str], flags: dict[str, argparse.Action]) -> tuple[list[str], list[str]]:
    """Ours, which may be spelled with dashes or underscores, and the others with their values."""
    spellings = {flag.replace("_", "-"): flag for flag in flags}
    ours: list[str] = []
    others: list[str] = []
    may_take_value = False
    for place, argument in enumerate(argv):
        name, equals, value = argument.partition("=")
        if argument == "--":
            return [*ours, *argv[place:]], others
        if ours[-1:] == ["--document-separator"]:  # its value may look like an option, as --- does
            ours[-1] += f"={argument}"
        elif name.replace("_", "-") in spellings:
            flag, following = spellings[name.replace("_", "-")], "".join(argv[place + 1 : place + 2]).lower()
            if flags[flag].type is truth and not equals and following not in (*TRUTH, *UNCLEAR_TRUTH):
                equals = "=true"  # or it would take the next input for its value
            ours.append(flag + equals + value)
            may_take_value = False
        elif argument.startswith("--") or may_take_value:
            others.append(argument)
            may_take_value = argument.startswith("--") and not equals
        else:
            ours.append(argument)
    return ours, others


def _check_other_options(others: list[str], flags: list[str], *, takes_beam_options: bool) -> None:
    name = others[0].partition("=")[0]
    try:
        if not takes_beam_options:
            raise UsageError(f"unknown option {name}; this command doesn't take it, see --help")
        import_beam()
        from maskmill.pipeline.runners.beam_options import check_beam_options

        check_beam_options(others)
    except UsageError as error:
        for name in (argument.partition("=")[0] for argument in others):
            close = difflib.get_close_matches(name, flags, n=1, cutoff=0.8)
            if close and f"unknown option {name};" in error.message:
                raise UsageError(f"unknown option {name}; did you mean {close[0]}?") from None
        raise


def _build(arguments: argparse.Namespace) -> int:
    call = build_call(arguments)
    output = _required(call.output)
    started = time.monotonic()
    import_beam(with_connectors=arguments.needs_connectors)
    from maskmill.pipeline.building import run_build
    from maskmill.transforms.tokenize.encoding.library import use_one_thread

    use_one_thread()  # the workers keep the cores busy
    built = run_build(
        call.inputs,
        output,
        call.config,
        call.validation or None,
        call.workers,
        call.overwrite,
        call.temp_dir,
        arguments.beam_options,
    )
    return _show(built.shown, output, time.monotonic() - started, arguments.json, call.preset_note)


def _remask(arguments: argparse.Namespace) -> int:
    given = vars(arguments)
    output = _required(given.get("output"))
    started = time.monotonic()
    import_beam(with_connectors=arguments.needs_connectors)
    from maskmill.pipeline.remasking import remask

    changes = picked(given, (*MASKING_OPTIONS, "allow"))
    built = remask(
        arguments.dataset,
        output,
        changes,
        workers=given.get("workers"),
        overwrite=given.get("overwrite", False),
        beam_options=arguments.beam_options,
    )
    return _show(built.shown, output, time.monotonic() - started, arguments.json, None)


def _required(output: str | None) -> str:
    if output is None:
        raise UsageError("--output is missing; give the folder for the dataset")
    return output


def _show(manifests: list[Manifest], output: str, seconds: float, as_json: bool, note: str | None) -> int:
    if not manifests:
        print(json.dumps({"output": output, "ran": False}) if as_json else "The job was checked, not run.")
        return 0
    has_sources, notes = manifests[0].source is not None, [note] if note else []
    if as_json:
        summary = sources_json(manifests) if has_sources else summary_json(manifests[0])
        summary["notes"] = [*summary["notes"], *notes]
        print_json({"output": output, "seconds": round(seconds, 2), **summary})
    else:
        what = f"{counted(len(manifests), 'source')} in " if has_sources else ""
        lines = sources_lines(manifests) if has_sources else summary_lines(manifests[0])
        print_lines(
            [
                f"Built {what}{printable(output)} in {seconds:.1f} s",
                *lines,
                *(entry_line("note", n) for n in notes),
            ]
        )
    return 0
