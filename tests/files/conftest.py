import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from pytest_graphmind import CassetteError, GraphMind

from ..conftest import ask

ROOT = Path(__file__).parents[2]
MESSAGE = {
    "id": "msg_synthetic",
    "type": "message",
    "role": "assistant",
    "model": "claude-synthetic",
    "content": [{"type": "text", "text": "Grüezi 🙂"}],
    "stop_reason": "end_turn",
    "stop_sequence": None,
    "usage": {"input_tokens": 1, "output_tokens": 1},
}

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="it needs fork, signals and resource limits")


def refusal(path):
    """The message with which a harness refuses a file, which must be one line that names it."""
    with pytest.raises(CassetteError) as raised:
        GraphMind(base=path)
    assert raised.value.path == path
    assert path.name in str(raised.value) and str(raised.value).isprintable()
    return str(raised.value)


def run_python(source, *arguments, inside=(), **options):
    """Runs source in a new process, from which `tests` can be imported. Returns what it printed."""
    command = [*inside, sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8", timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def interaction(request=(), response=()):
    """One synthetic call in vcrpy's usual layout. A field given as `...` is left out."""
    sent = {
        "method": "POST",
        "uri": "https://api.anthropic.com/v1/messages",
        "headers": {"content-type": ["application/json"], "anthropic-version": ["2023-06-01"]},
        "body": json.dumps(ask()),
    }
    received = {
        "status": {"code": 200, "message": "OK"},
        "headers": {"content-type": ["application/json"]},
        "body": {"string": json.dumps(MESSAGE, ensure_ascii=False)},
    }
    sides = {"request": sent | dict(request), "response": received | dict(response)}
    return {name: {key: value for key, value in side.items() if value is not ...} for name, side in sides.items()}
