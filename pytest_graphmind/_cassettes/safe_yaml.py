"""YAML as vcrpy writes it, read without running anything and within limits.

vcrpy's own loader refuses the header names that its aiohttp support writes, and has no limits.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import yaml
from yaml.composer import Composer

from .._base.json_values import Json
from .files import MAX_BYTES, TOO_DEEP, Unreadable, check_nesting

_PYTHON = "tag:yaml.org,2002:python/"
_NODE_COST = 64  # About what the smallest value takes in memory.


if TYPE_CHECKING or not yaml.__with_libyaml__:
    _Parser = yaml.SafeLoader
else:

    class _Parser(yaml.CSafeLoader, Composer):
        # libyaml's own composer cannot be limited, and overflows the stack on a deep document.
        get_single_node = Composer.get_single_node


class _Loader(_Parser):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        Composer.__init__(self)
        self._size = self._expanded = 0
        self._sizes: dict[str, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        """Counts what the aliases stand for, before anything expands them."""
        event, start = self.peek_event(), self._size  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._sizes:
                raise Unreadable(f"the YAML alias *{event.anchor} refers to itself or to nothing")
            self._size += self._sizes[event.anchor]
            self._expanded += self._sizes[event.anchor]
            if self._expanded > MAX_BYTES:
                raise Unreadable("its YAML aliases expand to more than 256 MB, which is the limit")
        else:
            self._size += len(getattr(event, "value", "")) + _NODE_COST
        node = super().compose_node(parent, index)
        self._sizes[event.anchor] = self._size - start
        return node


def _first_argument(loader: _Loader, node: yaml.MappingNode | yaml.SequenceNode) -> object:
    """What the object was made from, which stands in for the object."""
    if isinstance(node, yaml.MappingNode):
        fields = loader.construct_mapping(node, deep=True)
        arguments = fields.get("args") or fields.get("state")
    else:
        arguments = loader.construct_sequence(node, deep=True)
    return arguments[0] if arguments else b""


def _bytearray(loader: _Loader, node: yaml.SequenceNode) -> object:
    content = _first_argument(loader, node)
    return content.encode("latin-1") if isinstance(content, str) else content


def _unsupported(loader: _Loader, node: yaml.Node) -> object:
    tag = node.tag.replace("tag:yaml.org,2002:", "!!")
    raise Unreadable(f"line {node.start_mark.line + 1} has the unsupported YAML tag {tag}, which is never run")


_CONSTRUCTORS = {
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
    _Loader.add_constructor(_tag, _construct)  # type: ignore[arg-type, call-overload, unused-ignore]


def parse_yaml(text: str) -> Json:
    try:
        document: Json = yaml.load(text, _Loader)
        check_nesting(document)
        return document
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
