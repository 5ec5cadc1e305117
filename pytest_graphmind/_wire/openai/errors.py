"""The API's errors."""

from __future__ import annotations

from ..._base.json_values import JsonObject

_ERRORS = {
    400: ("invalid_request_error", None, "Invalid request"),
    401: ("invalid_request_error", "invalid_api_key", "Invalid API key"),
    403: ("invalid_request_error", None, "Permission denied"),
    404: ("invalid_request_error", None, "Not found"),
    413: ("invalid_request_error", None, "Request too large"),
    429: ("requests", "rate_limit_exceeded", "Rate limit exceeded"),
    500: ("server_error", None, "Internal server error"),
    503: ("server_error", "server_is_overloaded", "Overloaded"),
    529: ("server_error", "server_is_overloaded", "Overloaded"),
}


def error_body(status: int, message: str | None) -> JsonObject:
    kind, code, usual = _ERRORS.get(status) or _ERRORS[status // 100 * 100]
    return {"error": {"message": message or usual, "type": kind, "param": None, "code": code}}


def too_long_body() -> JsonObject:
    message = "This model's maximum context length is 128000 tokens. Your input exceeds the context window."
    return {"error": {"message": message, "type": _ERRORS[400][0], "param": None, "code": "context_length_exceeded"}}
