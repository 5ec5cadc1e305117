"""YAML as vcrpy writes it, read without running anything and within limits.

vcrpy's own loader refuses the header names that its aiohttp support writes, and has no limits.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import yaml

from .files import MAX_BYTES, MAX_NESTING, TOO_DEEP, Unreadable

_PYTHON = "tag:yaml.org,2002:python/"
_NODE_COST = 64  # About what the smallest value takes in memory.


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    pass


def _first_argument(loader: Any, node: Any) -> Any:
    """What the object was made from, which stands in for the object."""
    if isinstance(node, yaml.MappingNode):
        fields = loader.construct_mapping(node, deep=True)
        arguments = fields.get("args") or fields.get("state")
    else:
        arguments = loader.construct_sequence(node, deep=True)
    return arguments[0] if arguments else b""


def _bytearray(loader: Any, node: Any) -> Any:
    content = _first_argument(loader, node)
    return content.encode("latin-1") if isinstance(content, str) else content


def _unsupported(loader: Any, node: Any) -> Any:
    tag = node.tag.replace("tag:yaml.org,2002:", "!!")
    raise Unreadable(f"line {node.start_mark.line + 1} has the unsupported YAML tag {tag}, which is never run")


_CONSTRUCTORS: dict[str | None, Callable[[Any, Any], Any]] = {
    None: _unsupported,
    # JSON has no dates, so one that lost its quotes is still text.
    "tag:yaml.org,2002:timestamp": _Loader.construct_scalar,
    "tag:yaml.org,2002:value": _Loader.construct_scalar,
    _PYTHON + "str": _Loader.construct_scalar,
    _PYTHON + "unicode": _Loader.construct_scalar,
    _PYTHON + "bytes": _Loader.construct_yaml_binary,
    _PYTHON + "tuple": lambda loader, node: loader.construct_sequence(node, deep=True),
    _PYTHON + "object/new:_io.BytesIO": _first_argument,
    _PYTHON + "object/apply:builtins.iter": _first_argument,
    _PYTHON + "object/apply:builtins.bytearray": _bytearray,
    _PYTHON + "object/apply:http.HTTPStatus": _first_argument,
    _PYTHON + "object/apply:multidict._multidict.istr": _first_argument,
    _PYTHON + "object/new:multidict._multidict.istr": _first_argument,
}
for _tag, _construct in _CONSTRUCTORS.items():
    _Loader.add_constructor(_tag, _construct)


def parse_yaml(text: str) -> Any:
    try:
        _check_limits(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # The scanner reads ahead, and has a limit of its own.
            raise Unreadable(TOO_DEEP) from None
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        cause = "the file looks truncated" if "end of stream" in str(error.problem) else "this is not valid YAML"
        raise Unreadable(f"{place}{cause} ({error.problem})") from None
    except RecursionError:
        raise Unreadable(TOO_DEEP) from None
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise Unreadable(f"this is not valid YAML ({' '.join(str(error).split())})") from None


def _check_limits(text: str) -> None:
    """Measures the document from its events, before anything recurses into it or expands an alias."""
    size = expanded = 0
    anchors: dict[str | None, tuple[int, int]] = {}  # The size and height of each anchored node.
    open_nodes: list[list[Any]] = []  # Anchor, size at its start, and height so far.
    for event in yaml.parse(text, _Loader):
        height = 0
        if isinstance(event, yaml.CollectionStartEvent):
            anchors.pop(event.anchor, None)
            open_nodes.append([event.anchor, size, 1])
            size += _NODE_COST
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start, height = open_nodes.pop()
            anchors[anchor] = size - start, height
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = len(event.value) + _NODE_COST, 0
            size += len(event.value) + _NODE_COST
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise Unreadable(f"the YAML alias *{event.anchor} refers to itself or to nothing")
            grown, height = anchors[event.anchor]
            size += grown
            expanded += grown
        if open_nodes:
            open_nodes[-1][2] = max(open_nodes[-1][2], height + 1)
        if len(open_nodes) + height > MAX_NESTING:
            raise Unreadable(TOO_DEEP)
        if expanded > MAX_BYTES:
            raise Unreadable("its YAML aliases expand to more than 256 MB, which is the limit")
