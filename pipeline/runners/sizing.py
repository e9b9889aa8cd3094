"""How many tasks a corpus needs on Flink or Spark, and whether its shards keep all slots busy."""

from maskmill.pipeline.console.progress import say
from maskmill.pipeline.console.summary import counted, human_bytes
from maskmill.schemas.config import Config
from maskmill.transforms.shuffle.layout import stored_tokens
from maskmill.transforms.shuffle.slots import Slots

#: Beam's Java side holds all of a task's output in the heap until the task ends, and hangs once that is over
#: 100 messages of 10 MB. This much text gives about 120 MB of token ids.
_TEXT_FOR_A_TASK = 2**28
_BYTES_A_TOKEN = 4
_UNEVEN = 1.3  # the busiest slot's work, over the mean


def tasks_needed(text_bytes: float) -> int:
    return max(1, -(-int(text_bytes) // _TEXT_FOR_A_TASK))


def check_task_size(text_bytes: float, tasks: int) -> None:
    if 2 * tasks < tasks_needed(text_bytes):
        say(
            f"maskmill: warning: each of {counted(tasks, 'task')} gets about {human_bytes(text_bytes / tasks)} of "
            "text, so the job may run out of memory or hang; leave out --parallelism, or raise it to "
            f"{tasks_needed(text_bytes)}, even above the slots"
        )


class ShardCheck:
    """Warns once of too few shards: before the job if that is plain, and else when their number is known."""

    def __init__(self, slots: Slots, config: Config, text_bytes: float) -> None:
        self._slots, self._has_warned = slots, False
        tokens = stored_tokens(int(text_bytes / _BYTES_A_TOKEN), config, "train")
        shards = config.num_shards or max(1, -(-tokens // config.shard_tokens))
        # The estimate is rough, and each source has shards of its own.
        if not config.sources_by and (config.num_shards or 2 * shards <= slots.count):
            self.check([1] * shards, is_estimate=not config.num_shards)

    def check(self, sizes: list[int], *, is_estimate: bool = False) -> None:
        if not self._has_warned and (ratio := self._slots.busiest(sizes)) >= _UNEVEN:
            self._has_warned = True
            say(
                f"maskmill: warning: with {'about ' * is_estimate}{counted(len(sizes), 'shard')} on "
                f"{self._slots.count} slots, the busiest slot writes {ratio:.1f} times the mean; for even work, "
                f"make --num-shards a multiple of {self._slots.tasks}, or lower --shard-tokens"
            )
