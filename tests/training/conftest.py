import importlib.util

from support.torch_fixtures import *  # noqa: F403

collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["*"]
