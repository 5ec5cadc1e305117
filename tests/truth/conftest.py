import textwrap

import pytest

HEAD = """
import asyncio, os, queue, threading, time
import pytest
from anthropic import Anthropic, AsyncAnthropic
from pytest_graphmind import *

def params(words):
    return {"model": "claude-synthetic", "max_tokens": 9, "messages": [{"role": "user", "content": words}]}

def ask(words):
    return Anthropic().messages.create(**params(words)).content[0].text

def quietly(words):
    try:
        return ask(words)
    except Exception:
        return "sorry"
"""


@pytest.fixture
def run(project):
    """Runs this source, which can use `ask` and `quietly`, in an inner pytest."""

    def run(source, *flags, apart=False):
        project.makepyfile(test_it=HEAD + textwrap.dedent(source))
        return project.runpytest_subprocess(*flags, timeout=120) if apart else project.runpytest(*flags)

    return run
