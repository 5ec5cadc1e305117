"""The shape of the source: who may know Anthropic's wire names, and how large a root or a class may grow."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

import anthropic
import pytest

import pytest_graphmind

PACKAGE = Path(pytest_graphmind.__file__).parent
SOURCES = {path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in sorted(PACKAGE.rglob("*.py"))}
MAY_KNOW_THE_WIRE = ("_wire/anthropic/", "_wire/openai/", "_intercept/sdk/", "rules/", "providers/")
# Plain words that our own formats, options and messages use too.
ORDINARY_WORDS = {
    *("anthropic", "base64", "context", "custom", "data", "delta", "error", "failed", "file", "format", "id", "input"),
    *("key", "message", "messages", "model", "name", "none", "object", "omitted", "path", "properties", "running"),
    *("status", "stream", "text", "title", "tool", "tools", "type", "url", "usage", "version", "wait"),
    *("lines", "required", "strict"),
}
# Names that a file has from elsewhere: the public functions, and a key of other recorders' cassettes.
NAMESAKES = {"__init__.py": {"reply", "thinking", "tool_use"}, "_cassettes/vcr_layouts.py": {"content"}}
NAMESAKES |= {f"_intercept/frameworks/{name}.py": {"content"} for name in ("mcp", "strands")}
NAMESAKES |= {f"_explore/{name}.py": {"refusal"} for name in ("catalogue", "mishaps", "odd_replies")}  # The mishap.


def _sdk_names(module: str, seen: set[str]) -> Iterator[str]:
    """The field names and literals of one module of `anthropic.types`, and of those that it is made of."""
    seen.add(module)
    path = Path(anthropic.__file__).parent / "types" / f"{module}.py"
    for node in ast.walk(ast.parse(path.read_text("utf-8") if path.exists() else "")):
        match node:
            case ast.ImportFrom(level=1, module=str(part)) if part not in seen:
                yield from _sdk_names(part, seen)
            case ast.ClassDef(body=body):
                yield from (field.target.id for field in body if isinstance(field, ast.AnnAssign))
            case ast.Subscript(value=ast.Name(id="Literal")):
                yield from _strings(node).values()


def _strings(tree: ast.AST) -> dict[ast.AST, str]:
    return {
        node: node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }


@pytest.fixture(scope="module")
def wire_names() -> set[str]:
    seen: set[str] = set()
    roots = ("message", "message_create_params", "raw_message_stream_event")
    names = {name for root in roots for name in _sdk_names(root, seen)}
    client = ast.parse((Path(anthropic.__file__).parent / "_client.py").read_text("utf-8"))
    headers = {text.lower() for text in _strings(client).values() if re.fullmatch(r"(?i)anthropic-\S+|x-api-key", text)}
    return (names | headers | {"anthropic-beta", "/v1/messages"}) - ORDINARY_WORDS


def _leaks(source: str, wire_names: set[str]) -> list[str]:
    """A docstring is a sentence, so it never equals a name."""
    return [f"{node.lineno}: {text}" for node, text in _strings(ast.parse(source)).items() if text in wire_names]


def test_only_the_dialect_and_its_adapters_name_wire_fields(wire_names):
    leaks = [
        f"{name}:{leak}"
        for name, source in SOURCES.items()
        if not name.startswith(MAY_KNOW_THE_WIRE)
        for leak in _leaks(source, wire_names - NAMESAKES.get(name, set()))
    ]
    assert not leaks, "Ask the dialect instead:\n" + "\n".join(leaks)


@pytest.mark.parametrize(
    "name", ["content", "role", "tool_use", "stop_reason", "max_tokens", "text_delta", "x-api-key", "/v1/messages"]
)
def test_a_wire_name_is_noticed(name, wire_names):
    assert _leaks(f'"""About {name}."""\nvalue = body.get("{name}", body["id"])', wire_names) == [f"2: {name}"]


def test_few_private_modules_lie_loose_in_the_root():
    loose = [name for name in SOURCES if re.fullmatch(r"_(?!_)\w+\.py", name)]
    assert len(loose) <= 4, loose


def _attributes(definition: ast.ClassDef) -> set[str]:
    declared = [item for item in definition.body if isinstance(item, ast.Assign | ast.AnnAssign)]
    stored = (node for item in declared for node in ast.walk(item) if isinstance(node, ast.Name))
    names = {node.id for node in stored if isinstance(node.ctx, ast.Store)}
    for node in ast.walk(definition):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                names.add(node.attr)
    return names


def test_no_class_holds_more_than_twenty_attributes():
    sizes = {
        f"{name}: {node.name}": len(_attributes(node))
        for name, source in SOURCES.items()
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.ClassDef)
    }
    assert not {place: size for place, size in sizes.items() if size > 20}


def test_attributes_are_counted_wherever_they_are_set():
    (definition,) = ast.parse("class C:\n a: int\n b = other\n def f(self): self.c, self.d = self.e; local = 1").body
    assert _attributes(definition) == set("abcd")


def test_any_is_rare():
    source = "".join(SOURCES.values())
    in_a_thousand_lines = 1000 * len(re.findall(r"\bAny\b", source)) / source.count("\n")
    assert in_a_thousand_lines <= 20
