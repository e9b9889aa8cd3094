import pytest

from maskmill.pipeline.cli.commands import _parse
from maskmill.pipeline.cli.options import build_call
from maskmill.schemas import UsageError

SWITCHES = ("do_lower_case", "strip_accents", "add_missing_tokens", "dedup", "fast_path", "overwrite", "json")


def call_of(*words):
    return build_call(_parse(["build", "--tokenizer", "any", *map(str, words)]))


@pytest.mark.parametrize("name", SWITCHES)
@pytest.mark.parametrize(
    ("line", "value", "inputs"),
    [
        ("{} corpus", True, ["corpus"]),
        ("a {} b c", True, ["a", "b", "c"]),
        ("corpus {}", True, ["corpus"]),
        ("{} false corpus", False, ["corpus"]),
        ("{}=False corpus", False, ["corpus"]),
        ("{} TRUE corpus", True, ["corpus"]),
    ],
)
def test_a_switch_takes_true_or_false_but_leaves_an_input_alone(name, line, value, inputs):
    arguments = _parse(["build", "--tokenizer", "any", *line.format(f"--{name}").split()])
    call = build_call(arguments)
    owner = {"overwrite": call, "json": arguments}.get(name, call.config)
    assert (getattr(owner, name), call.inputs) == (value, inputs)


def test_berts_own_switch_leaves_an_input_alone():
    call = call_of("--do_whole_word_mask", "corpus")
    assert (call.config.masking, call.inputs) == ("word", ["corpus"])


def test_no_after_a_switch_is_not_taken_for_a_folder():
    with pytest.raises(UsageError, match="give true or false, not 'no'"):
        call_of("--do-lower-case", "no", "corpus")


def test_where_can_be_repeated_or_come_from_a_file(tmp_path):
    conditions = ("score >= 3", "lang == 'en'")
    assert call_of("corpus", "--where", conditions[0], f"--where={conditions[1]}").config.where == conditions
    path = tmp_path / "c.toml"
    path.write_text(f"where = {list(conditions)}")
    assert call_of("corpus", "--config", path).config.where == conditions
    assert call_of("corpus", "--config", path, "--where", "a < 1").config.where == ("a < 1",)
    path.write_text("where = 'score >= 3'")
    assert call_of("corpus", "--config", path).config.where == conditions[:1]


def test_a_switch_leaves_another_commands_dataset_alone():
    arguments = _parse(["remask", "--json", "--overwrite", "shards", "--output", "other"])
    assert (arguments.json, arguments.overwrite, arguments.dataset) == (True, True, "shards")
