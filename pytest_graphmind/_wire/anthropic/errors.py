"""The API's errors, as a body and as an event."""

from __future__ import annotations

from ..._base.json_values import JsonObject
from ..frames import EXCEPTION_TYPE, AwsFraming, Frame, Framing

_ERRORS = {
    400: ("invalid_request_error", "Invalid request"),
    401: ("authentication_error", "Invalid API key"),
    402: ("billing_error", "Billing problem"),
    403: ("permission_error", "Permission denied"),
    404: ("not_found_error", "Not found"),
    409: ("conflict_error", "Conflict"),
    413: ("request_too_large", "Request too large"),
    429: ("rate_limit_error", "Rate limit exceeded"),
    500: ("api_error", "Internal server error"),
    504: ("timeout_error", "Request timed out"),
    529: ("overloaded_error", "Overloaded"),
}


def _error(status: int, message: str | None) -> JsonObject:
    kind, usual = _ERRORS.get(status) or _ERRORS[status // 100 * 100]
    return {"type": kind, "message": message or usual}


def error_body(status: int, message: str | None) -> JsonObject:
    return {"type": "error", "error": _error(status, message), "request_id": "req_fault"}


def too_long_body() -> JsonObject:
    return error_body(400, "prompt is too long: 210000 tokens > 200000 maximum")


def error_event(status: int, message: str | None, framing: type[Framing]) -> Frame:
    error = _error(status, message)
    if framing is AwsFraming:
        return {EXCEPTION_TYPE: "modelStreamErrorException", "message": error["message"]}
    return {"type": "error", "error": error}
