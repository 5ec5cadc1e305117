"""What the name of a header, a parameter, a field or an argument says about its value being a secret."""

from __future__ import annotations

import re
from enum import IntEnum
from functools import lru_cache


class Secrecy(IntEnum):
    """Each place takes the names from some level on, by how much harm a wrong guess does there."""

    NONE = 0
    IN_HEADER = 1
    # In the query of a model's URL, which has next to no parameters of its own.
    AT_GATEWAY = 2
    # These hold a credential in some APIs and a plain value in others, so the value decides.
    IN_URL = 3
    LIKELY = 4
    CREDENTIAL = 5
    # What an app is configured with, and a replay often has to do without.
    KEY = 6


# A secret is left out of matching, so the upper levels must not take in names such as country_code or page_token.
_NAME = re.compile(
    r"""(?P<KEY>(.*[-_])?
        (authorization|(api|private|secret)[-_]?key|secret|password|cookie|(access|auth|api|refresh)[-_]?token))
    |(?!.*(page|next|continuation|cursor|sync|idempotency))(
        (?P<CREDENTIAL>.*(secret([-_]?(value|string))?|passw(or)?d|passphrase|credentials?|authorization|cookie)
            |(db|database|smtp|ftp|admin)[-_]?(pass|pwd)
            |.*(signing|encryption|master|admin|service|ssh|anthropic|openai|stripe)[-_]?key
            |(.*[-_])?(github|gitlab|gh|slack|bot|hf|npm|admin|vault)[-_]?token
            |.*(api|access|auth|app|secret|private|licen[cs]e|subscription|client|consumer)[-_]?key([-_]?id)?
            |.*(access|refresh|auth|api|id|session|bearer|security)[-_]?token)
        |(?P<LIKELY>(.*[-_])?token|.*signature|sig|jwt|(client_)?assertion))
    |(?P<IN_URL>key|code|appid|auth)
    |(?P<AT_GATEWAY>.*[-_](key|token|sig|signature|credential|code))
    |(?P<IN_HEADER>.*(key|token|secret|auth|cookie|password|organi[sz]ation|workspace|account|profile-id|ai-project).*)""",
    re.IGNORECASE | re.VERBOSE,
)


@lru_cache(2048)
def secrecy(name: str) -> Secrecy:
    match = _NAME.fullmatch(name)
    return Secrecy[next(level for level, text in match.groupdict().items() if text)] if match else Secrecy.NONE
