from pytest_graphmind import reply
from pytest_graphmind._wire.anthropic import events_of, render
from pytest_graphmind.providers import Request

BUDGET, ADAPTIVE, BOUND, NO_THINKING = "claude-haiku-4-5", "claude-opus-5", "claude-opus-5-5", "claude-3-haiku-20240307"
TOOLS = [{"name": "look", "input_schema": {"type": "object"}}]
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


def said(text):
    return {"role": "user", "content": text}


def hi(**fields):
    return Request([said("Hi")], **fields)


def events(*blocks):
    return list(events_of(render(reply(*blocks), "m", 1)))
