"""Where a child's requests go while recording, and with which key. The child has a dummy in its place."""

from __future__ import annotations

import contextvars
import secrets
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from ..._base.secret_names import Secrecy, secrecy
from ..._cassettes.secrets import REDACTED, is_distinctive
from ..._wire.meaning import Access
from ...errors import GraphMindError, UsageError


class Account:
    """One vendor's API, as an environment names it."""

    # Why its latest request was refused. A caller in this process raises that in place of the HTTP error.
    refusal: GraphMindError | None = None

    def __init__(self, access: Access, environment: Mapping[str, str]) -> None:
        self.access = access
        self.dummy = f"graphmind-dummy-{secrets.token_hex(16)}"
        # Calls belong to the run or the tool that opened the account.
        self.context = contextvars.copy_context()
        self._url = next(filter(None, map(environment.get, access.url_variables)), access.url).strip()
        self._keys = {name: key for name in access.key_headers if (key := environment.get(name, "").strip())}

    @property
    def keys(self) -> Collection[str]:
        return self._keys.values()

    def variables(self, server_url: str) -> dict[str, str]:
        """What points the vendor's SDKs at the server."""
        access = self.access
        return {access.url_variables[0]: server_url + self._prefix, next(iter(access.key_headers)): self.dummy}

    def covers(self, environment: Mapping[str, str], server_url: str) -> dict[str, str]:
        """Values for the other variables of this environment that would show a key, or lead past the server."""
        vendor, covers = self.access.url_variables[0].partition("_")[0], {}
        for name, value in environment.items():
            if name in self.access.url_variables:
                covers[name] = server_url + self._prefix
            elif vendor in name.split("_") and secrecy(name) >= Secrecy.LIKELY:
                covers[name] = self.dummy
            elif (hidden := self.hide(value, self.dummy)) != value:
                covers[name] = hidden
        return covers

    def hide(self, text: str, mask: str = REDACTED) -> str:
        for key in filter(is_distinctive, self.keys):
            text = text.replace(key, mask)
        return text

    @property
    def _prefix(self) -> str:
        """The start of each path, which this vendor's SDKs take from the base URL."""
        return urlsplit(self.access.url).path

    def url_of(self, target: str) -> str:
        base, _, query = self._url.partition("?")
        path = target.removeprefix(self._prefix) if target.startswith(f"{self._prefix}/") else target
        return base.rstrip("/") + path + (query and f"{'&' if '?' in path else '?'}{query}")

    def key_header(self) -> dict[str, str]:
        for name, key in self._keys.items():
            header, template = self.access.key_headers[name]
            return {header: template.format(key)}
        raise UsageError(f"there is no key to record with. Set {' or '.join(self.access.key_headers)}")
