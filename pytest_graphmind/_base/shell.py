"""Words of a command that the user is to run."""

import re
import shlex
import subprocess
import sys


def quote(word: str) -> str:
    if sys.platform != "win32":
        return shlex.quote(word)
    # The space makes it quote the word, which cmd and PowerShell need for many more characters.
    return word if re.fullmatch(r"[\w./:=-]+", word) else '"' + subprocess.list2cmdline([f" {word}"])[2:]
