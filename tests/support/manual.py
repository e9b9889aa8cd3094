"""The code blocks of the README and the manual, so that tests run what readers copy."""

import re

from support import ROOT


def block_with(page, text):
    (block,) = (b for b in re.findall(r"```\w+\n(.*?)```", (ROOT / page).read_text(), re.S) if text in b)
    return block


def commands_with(page, text):
    return block_with(page, text).replace("\\\n", " ").splitlines()
