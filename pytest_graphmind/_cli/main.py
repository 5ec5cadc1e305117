"""The arguments of each command. The commands are imported only after parsing, which keeps `--help` quick."""

from __future__ import annotations

import argparse
import importlib.metadata
import io
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from .._base.diff import printable
from ..errors import GraphMindError
from .terminal import tell

_BAD_INPUT = 2
_INTERRUPTED = 130
_READER_LEFT = 141


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # What follows `--` belongs to the program that `serve` runs, options and all.
    end = words.index("--") if words[:1] == ["serve"] and "--" in words else len(words)
    arguments = _parser().parse_args(words[:end], argparse.Namespace(program=words[end + 1 :]))
    from . import commands

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Git and Python read it as that, whatever the locale.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
            status: int = getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at exit.
        return _READER_LEFT
    except (GraphMindError, OSError) as error:
        tell(printable(str(error)))
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pytest-graphmind",
        description="Read, compare, convert and serve the recordings of an agent.",
        epilog="example:\n  pytest-graphmind show cassettes/refund.json",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    version = importlib.metadata.version("pytest-graphmind")
    parser.add_argument("--version", action="version", version=f"%(prog)s {version}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(name: str, summary: str, details: str, *examples: str) -> argparse.ArgumentParser:
        command = subparsers.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.\n{details}",
            epilog="example:" + "".join(f"\n  pytest-graphmind {name} {example}" for example in examples),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.set_defaults(command="import_" if name == "import" else name)
        return command

    command = add(
        "show",
        "print a cassette as a transcript",
        "Ids and signatures are left out, so it also serves as a git textconv.",
        "cassettes/refund.json",
    )
    _add_cassette(command)

    command = add(
        "diff",
        "say how the agent's behaviour changed between recordings",
        "Each cassette is the same, reworded, changed, added or removed. Exits with 1 unless all are the same.",
        "--git main --fail-on changed --format markdown",
        "old/cassettes cassettes",
        "old/refund.json cassettes/refund.json",
    )
    command.usage = "%(prog)s OLD NEW [options]\n       %(prog)s --git REF [FOLDER] [options]"
    command.add_argument(
        "paths", metavar="OLD NEW", type=Path, nargs="*", help="two folders, or two cassettes, ours or vcrpy's"
    )
    command.add_argument("--git", metavar="REF", help="compare FOLDER (default: cassettes) with this commit's")
    command.add_argument(
        "--hide", metavar="NAME", action="append", default=[], help="count an argument, NAME or TOOL.NAME, as wording"
    )
    command.add_argument(
        "--fail-on",
        choices=["reworded", "changed", "never"],
        default="reworded",
        help="the least difference that exits with 1 (default: reworded)",
    )
    command.add_argument("--format", choices=["text", "markdown", "json"], default="text")

    command = add(
        "import",
        "convert a vcrpy cassette to our format",
        "It keeps the calls to models, and drops keys, cookies and account ids.",
        "tests/cassettes/test_refund.yaml -o cassettes/refund.json",
    )
    command.add_argument("file", metavar="FILE", type=Path, help="a vcrpy cassette")
    _add_output(command, "the .json or .json.gz file to write")
    _add_scrub(command)

    command = add(
        "export",
        "convert a cassette to vcrpy's format",
        "The results of served tools have no place there, and are left out.",
        "cassettes/refund.json -o refund.yaml",
    )
    _add_cassette(command)
    _add_output(command, "the .yaml file to write, or .json for vcrpy's JSON serializer")
    command.add_argument(
        "--base-url", metavar="URL", help="the address that the client will call (default: as recorded)"
    )

    command = add(
        "script",
        "print the decisions of a run as test code",
        "Paste the graphmind.on(...) lines into a test, ahead of the agent's call.",
        "cassettes/refund.events.ndjson",
    )
    _add_events(command)

    command = add(
        "report",
        "draw saved runs as one HTML page",
        "The page is self-contained, and works offline.",
        "cassettes/*.json -o report.html",
    )
    command.add_argument("files", metavar="FILE", type=Path, nargs="+", help="a cassette or an events file")
    _add_output(command, "the .html file to write")

    command = add(
        "push",
        "send a saved run to the debugger",
        "It arrives under a fresh run id, so one file can be sent any number of times.",
        "cassettes/refund.events.ndjson",
    )
    _add_events(command)
    command.add_argument("--url", help="the debugger's ws:// address (default: GRAPHMIND_URL, else its usual one)")

    command = add(
        "serve",
        "replay or record another program's model calls, on loopback",
        "It runs the program after -- with its SDKs pointed here, or prints its URL and waits for Ctrl-C.\n"
        "Exits with 1 if a request missed or a recorded call was never made.",
        "cassettes/chat.json --record -- node agent.js",
        "cassettes/chat.json -- node agent.js",
        "cassettes/refund.json --run-tools --port 8787",
    )
    command.usage = "%(prog)s FILE [options] [-- PROGRAM ...]"
    _add_cassette(command)
    command.add_argument("--record", action="store_true", help="call the API for what FILE lacks, and save the run")
    command.add_argument("--port", type=int, default=0, help="the port on 127.0.0.1 (default: a free one)")
    command.add_argument(
        "--ignore", metavar="PATH", action="append", default=[], help="a request field to leave out of matching"
    )
    _add_scrub(command)
    command.add_argument("--allow-unplayed", action="store_true", help="let recorded calls go unused")
    command.add_argument(
        "--run-tools", action="store_true", help="let the program run the tools that a test would serve"
    )
    return parser


def _add_cassette(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="FILE", type=Path, help="a cassette, ours or vcrpy's")


def _add_events(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="EVENTS", type=Path, help="an .events.ndjson file")


def _add_output(command: argparse.ArgumentParser, meaning: str) -> None:
    command.add_argument("-o", "--output", metavar="OUT", type=Path, required=True, help=meaning)
    command.add_argument("--force", action="store_true", help="replace OUT if it exists")


def _add_scrub(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--scrub", nargs=2, metavar=("REGEX", "TEXT"), action="append", default=[], help="replace each match with TEXT"
    )
