"""Beam's worker for `--direct_running_mode multi_processing`, made to end when its build does."""

import contextlib
import os
import sys
import threading
import time


def _exit_with_build(folder: str, process: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        while os.path.isdir(folder):
            os.kill(process, 0)  # only tests that it lives
            time.sleep(0.2)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_build, args=(sys.argv[1], int(sys.argv[2])), daemon=True).start()
    from apache_beam.runners.worker import sdk_worker_main

    from maskmill.transforms.tokenize.encoding.library import use_one_thread

    use_one_thread()
    sdk_worker_main.main([])
