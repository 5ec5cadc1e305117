"""Tells one call's arguments from another's, where their JSON form does not."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from pydantic.fields import FieldInfo

from .._base.json_values import Json, JsonObject, as_object, whole_numbers
from .._base.jsonable import HIDDEN, Sealed, jsonable, opened, unsealed
from .._base.secret_names import Secrecy, secrecy
from .known_secrets import MASK
from .match import digest
from .replay_state import ReplayState
from .scrub import Scrubber
from .shapes import REDACTED

_DUMMY = re.compile(r"(?i)(.*[-_ ])?(dummy|fake|placeholder)([-_ ].*)?|test|")


def with_defaults(snapshot: Json, given: Mapping[str, object], function: Callable[..., object]) -> JsonObject:
    """All the arguments of a call, with the numbers that JSON lacks."""
    omitted = {name: value for name, value in _defaults_of(function).items() if name not in given}
    complete = as_object(jsonable(omitted, sealed=True)) | as_object(snapshot)
    return as_object(_completed(complete, omitted | dict(given), _with_odd_number))


def _with_odd_number(snapshot: Json, given: object) -> Json:
    return repr(given) if snapshot is None and isinstance(given, float) else snapshot


def fingerprint(snapshot: Json) -> bytes:
    """Equal for the same arguments. It holds what is inside objects, so it is never shown or stored."""
    return digest(whole_numbers(opened(snapshot)))


def recorded_as(name: str, snapshot: Json, given: Mapping[str, object], state: ReplayState) -> Json:
    """What a served call's result is filed under."""
    scrubber, finder = state.scrubber, state.matcher.finder
    # The digests are taken now, since a replay will know at this point what this run knows.
    key = unsealed(snapshot, scrubber.text)
    if not state.knows_call(name, key) and (recorded := state.recorded_arguments(name)):
        for form in map(scrubber.arguments, (key, *_as_version_1(snapshot, given, scrubber))):
            for stored in recorded:
                if _fits(finder.masked(scrubber.arguments(stored), []), finder.masked(form, [])):
                    return finder.with_values_of(form, stored)
    return key


def _fits(stored: Json, now: Json, name: str = "") -> bool:
    """A machine that lacks a credential has a dummy in its place, or nothing."""
    if isinstance(stored, dict) and isinstance(now, dict):
        return stored.keys() == now.keys() and all(_fits(item, now[key], key) for key, item in stored.items())
    if isinstance(stored, list) and isinstance(now, list):
        return len(stored) == len(now) and all(map(partial(_fits, name=name), stored, now))
    if isinstance(stored, str) and MASK.fullmatch(stored) and secrecy(name) >= Secrecy.LIKELY:
        return REDACTED in (stored, now) or now in (stored, None) or bool(_DUMMY.fullmatch(str(now)))
    return type(stored) is type(now) and stored == now


def _as_version_1(snapshot: Json, given: object, scrubber: Scrubber) -> Iterator[Json]:
    """The first release wrote hidden fields out, and digested only an object's public attributes."""

    def written_out(sealed: Sealed) -> Json:
        fields = [*as_object(sealed.contents).values()] if sealed == HIDDEN else []
        return unsealed(fields[0], written_out) if fields else str(sealed)

    def with_digest(scrub: Callable[[Json], Json], text: Json, given: object) -> Json:
        if not isinstance(text, str) or inspect.getattr_static(type(given), "__repr__") is not object.__repr__:
            return text
        names = {*getattr(given, "__dict__", ()), *getattr(given, "__slots__", ())}
        public = jsonable({name: getattr(given, name, None) for name in names if not name.startswith("_")})
        contents = digest(scrub(_without_keys(unsealed(public, written_out)))).hex()[:12]
        return f"{text[:-1]}, attributes {contents}>" if public else text

    # It knew fewer secrets than this one, so its digest may be of text that is scrubbed now.
    for scrub in (partial(scrubber.value, user_data=True), lambda value: value):
        yield _completed(unsealed(snapshot, written_out), given, partial(with_digest, scrub))


def _without_keys(value: Json, name: str = "") -> Json:
    if isinstance(value, dict):
        return {key: _without_keys(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_keys, value))
    return REDACTED if isinstance(value, str) and secrecy(name) is Secrecy.KEY else value


def _completed(snapshot: Json, given: object, complete: Callable[[Json, object], Json]) -> Json:
    if isinstance(snapshot, dict) and isinstance(given, Mapping):
        items = {str(name): item for name, item in given.items()}
        return {name: _completed(item, items.get(name), complete) for name, item in snapshot.items()}
    if isinstance(snapshot, list) and isinstance(given, list | tuple) and len(snapshot) == len(given):
        return [_completed(item, original, complete) for item, original in zip(snapshot, given, strict=True)]
    return complete(snapshot, given)


def _defaults_of(function: Callable[..., object]) -> dict[str, object]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    found = {item.name: item.default for item in parameters if item.default is not item.empty}
    return {name: value.default if isinstance(value, FieldInfo) else value for name, value in found.items()}
