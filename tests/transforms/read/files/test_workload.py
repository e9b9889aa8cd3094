"""How the input is divided into tasks, and the tasks among workers."""

from maskmill.schemas.config import Config
from maskmill.transforms.read.files.workload import plan_workload

CONFIG = Config(tokenizer="unused")


def test_compressed_files_count_for_more_text_than_their_size(save):
    paths = [str(save(name, "x" * 100)) for name in ("a.txt", "b.jsonl.GZ", "c.parquet")]
    assert [plan_workload([path], CONFIG).text_bytes for path in paths] == [100, 300, 200]
