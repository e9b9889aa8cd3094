import pickle

import pytest

from maskmill.schemas import Config, UsageError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_is_read_as_people_save_it(tmp_path, encoding):
    (tmp_path / "w.json").write_bytes('{\r\n"é": 3, "[URL]": 0}\r\n'.encode(encoding))
    config = Config(tokenizer="t", mask_weights=tmp_path / "w.json")
    assert config.mask_weights == {"[URL]": 0, "é": 3}
    assert {config} == {pickle.loads(pickle.dumps(Config(tokenizer="t", mask_weights={"[URL]": 0, "é": 3})))}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (None, "can't be read"),
        (b"", "can't be read"),
        (b'{"a": 1,\n}', "line 2"),
        (b'{"caf\xe9": 1}', "give a UTF-8 JSON file"),
        pytest.param(b"[" * 100_000, "can't be read", id="deep"),
        (b'["a"]', "not a mapping"),
        (b'{"a": 1, "a": 2}', "'a' more than once"),
        (b'{"": 1}', "is not a word"),
        *((b'{"a": %s}' % w, "weight of 'a'") for w in b'-1 "3" true null NaN Infinity 1e99 {}'.split()),
    ],
)
def test_a_damaged_file_is_named_with_its_fault(tmp_path, content, expected):
    if content is not None:
        (tmp_path / "w.json").write_bytes(content)
    with pytest.raises(UsageError, match=rf"w\.json.*{expected}"):
        Config(tokenizer="t", mask_weights=tmp_path / "w.json")
