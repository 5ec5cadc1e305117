"""Runs every rule that needs nothing but the request."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from . import _caching, _messages, _parameters, _tools
from ._catalog import Violation, rule_names
from ._evidence import Evidence
from ._models import is_other_vendors
from ._request import Request

_CHECKS = (*_parameters.CHECKS, *_messages.CHECKS, *_tools.CHECKS, *_caching.CHECKS)


def check_request(
    body: object, api_version: str = "2023-06-01", betas: Iterable[str] = (), *, skip: Iterable[str] = ()
) -> list[Violation]:
    """What the Messages API would object to in this JSON body, refusals first.

    `api_version` and `betas` are the `anthropic-version` and `anthropic-beta` headers. `skip` names rules to leave out.
    """
    skipped = rule_names(skip)
    if isinstance(body, Mapping):
        found = violations(Request(body, api_version, betas), Evidence())
    else:
        found = [_messages.wrong_type("$", "a JSON object", body)]
    return sorted((each for each in found if each.rule not in skipped), key=lambda each: each.severity != "refuse")


def violations(request: Request, evidence: Evidence) -> list[Violation]:
    found = [each for check in _CHECKS for each in check(request)]
    found += [*_messages.signatures(request, evidence.came_unsigned), *evidence.check(request)]
    return [replace(each, severity="warn") for each in found] if is_other_vendors(request.model_id) else found
