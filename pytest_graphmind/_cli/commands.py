"""One function for each command. It returns the exit status."""

from __future__ import annotations

import os
from argparse import Namespace
from pathlib import Path

from .._base.diff import count, printable
from .._cassettes import event_file, files, store
from .._cassettes.scrub import Scrubber
from .._views.behaviour import folders
from .._views.behaviour.comparison import Comparison, compare
from .._views.behaviour.formats import FORMATS
from .._views.export import losses, render
from .._views.transcript.show import lines
from .._views.transcript.transcript import read
from ..errors import CassetteError, GraphMindError, UsageError
from .terminal import tell, write


def show(arguments: Namespace) -> int:
    write(lines(read(arguments.file)))
    return 0


def diff(arguments: Namespace) -> int:
    paths, hide = arguments.paths, arguments.hide
    if arguments.git is not None and len(paths) < 2:
        found = folders.compare_with_commit(arguments.git, paths[0] if paths else Path("cassettes"), hide)
    elif arguments.git is not None or len(paths) != 2:
        raise UsageError("diff takes two cassettes, two folders, or --git REF and at most one folder")
    elif any(path.is_dir() for path in paths):
        found = folders.compare_folders(paths[0], paths[1], hide)
    else:
        found = [compare(files.shown(paths[1]), read(paths[0]), read(paths[1]), hide)]
        if arguments.format == "text":
            told = found[0].lines or [change.text for change in found[0].changes]
            write([f"--- {files.shown(paths[0])}", f"+++ {files.shown(paths[1])}", *told] if told else [])
            return _status(found, arguments.fail_on)
    write(FORMATS[arguments.format](found))
    return _status(found, arguments.fail_on)


def _status(found: list[Comparison], fail_on: str) -> int:
    harmless = ("same", "reworded") if fail_on == "changed" else ("same",)
    return int(fail_on != "never" and any(item.verdict not in harmless for item in found))


def import_(arguments: Namespace) -> int:
    source, output = arguments.file, arguments.output
    _check_output(output, [source], ".json", ".json.gz")
    # The events of an earlier recording under that name would not be those of this one.
    events = store.companion(output, store.EVENTS)
    _check_free(arguments, output, events)
    recording = store.load(source)
    if not recording.exchanges:
        raise CassetteError(f"{files.shown(source)} holds no request, so nothing was written")
    store.save(output, recording, Scrubber(dict(arguments.scrub)), {events: None})
    if recording.passed_over:
        tell(f"warning: left out {count(recording.passed_over, 'request')} to other services that could not be read")
    tell(f"wrote {count(len(recording.exchanges), 'call')} to {files.shown(output)}")
    return 0


def export(arguments: Namespace) -> int:
    source, output = arguments.file, arguments.output
    _check_output(output, [source], ".yaml", ".yml", ".json")
    _check_free(arguments, output)
    recording = store.scrubbed(store.load(source), Scrubber())
    files.replace_files({output: render(recording, output, arguments.base_url)})
    for loss in losses(recording):
        tell(f"warning: {loss}")
    tell(f"wrote {count(len(recording.exchanges), 'call')} to {files.shown(output)}")
    return 0


def script(arguments: Namespace) -> int:
    from .._views import script

    envelopes = event_file.load(arguments.file)
    with files.reading(arguments.file):
        write(script.lines(envelopes))
    return 0


def push(arguments: Namespace) -> int:
    from .._debugger import push

    envelopes = event_file.load(arguments.file)
    with files.reading(arguments.file):
        try:
            sent = push.push(envelopes, arguments.url)
        except GraphMindError as error:
            raise GraphMindError(f"cannot push {files.shown(arguments.file)}: {error}") from None
    write([printable(sent)])
    return 0


def report(arguments: Namespace) -> int:
    from .._views.report.page import is_replaceable, report_of_files

    _check_output(arguments.output, arguments.files, ".html", ".htm")
    if not is_replaceable(arguments.output):
        _check_free(arguments, arguments.output)
    files.replace_files({arguments.output: report_of_files(arguments.files)})
    tell(f"wrote {files.shown(arguments.output)}")
    return 0


def serve(arguments: Namespace) -> int:
    from .serve import Service

    return Service(arguments).run()


def _check_output(output: Path, sources: list[Path], *suffixes: str) -> None:
    if not output.name.endswith(suffixes):
        raise UsageError(f"cannot write {files.shown(output)}: its name must end in {' or '.join(suffixes)}")
    if output.exists() and any(source.exists() and output.samefile(source) for source in sources):
        raise UsageError(f"{files.shown(output)} is also the input; give -o another name")


def _check_free(arguments: Namespace, *paths: Path) -> None:
    for path in paths:
        if os.path.lexists(path) and not arguments.force:
            raise UsageError(f"{files.shown(path)} exists and would be lost; give -o another name, or pass --force")
