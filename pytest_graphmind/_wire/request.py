"""A request, cut into parts that successive turns share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from .._base.json_values import Json, JsonObject, dump_json, load_json
from .frames import Framing

# The field that stands for a body which is not a JSON object, such as an upload.
CONTENT = "(content)"


class Part:
    """One message or one top-level field. Its value is shared, so nobody may change it."""

    __slots__ = ("text", "value")
    text: bytes

    def __init__(self, value: Json) -> None:
        self.value = value

    @classmethod
    def of_text(cls, text: bytes) -> Part:
        part = cls.__new__(cls)
        part.text = text
        return part

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            """Each of the two is worked out from the other on first use. A replay may never need it."""
            if name not in self.__slots__:
                raise AttributeError(name)
            setattr(self, name, made := dump_json(self.value) if name == "text" else load_json(self.text))
            return made


class Route(NamedTuple):
    """What the method and the endpoint say of a request."""

    dialect: str
    history_field: str
    is_step: bool = False
    # Some clouds name the model, or ask for a stream, in the URL.
    model: str | None = None
    framing: type[Framing] | None = None
    # What it is about, if a stream can report on that while other requests write to it.
    subject: str | None = None
    # Gives the message that a text is short for, where one may stand in place of the history.
    spelled_out: Callable[[str], Json] | None = None


# That of a request which no SDK sent. Its fields are those of `_cassettes/plain.py`, and it has no dialect.
PLAIN = Route("", "")


@dataclass(eq=False, slots=True)
class Request:
    method: str
    host: str
    endpoint: str
    route: Route
    fields: dict[str, Part]
    messages: list[Part] | None
    # The endpoint with its scheme, port and `beta`, which vcrpy matches on. Only an export needs it.
    url: str = ""
    # From its headers. None where a recording does not say.
    api_version: str | None = None
    betas: tuple[str, ...] | None = None
    is_plain: bool = field(init=False)
    is_step: bool = field(init=False)

    def __post_init__(self) -> None:
        self.is_plain, self.is_step = self.route is PLAIN, self.route.is_step
        if self.route.spelled_out and isinstance(text := self.get(self.route.history_field), str):
            self.messages = self.messages or [Part(self.route.spelled_out(text))]

    @property
    def sent_messages(self) -> list[Part] | None:
        """None also where a text among the fields stands for them."""
        return None if self.route.history_field in self.fields else self.messages

    def get(self, name: str) -> Json:
        part = self.fields.get(name)
        return part.value if part else None

    @property
    def body(self) -> JsonObject:
        body = {name: part.value for name, part in self.fields.items()}
        if (messages := self.sent_messages) is not None:
            body[self.route.history_field] = [part.value for part in messages]
        return body

    @property
    def portable_body(self) -> JsonObject:
        """The body with the model in it, even if that was in the URL."""
        return self.body if "model" in self.fields or not self.model else {"model": self.model, **self.body}

    @property
    def model(self) -> str | None:
        model = self.route.model or self.get("model")
        return model if isinstance(model, str) else None

    @property
    def streamed(self) -> bool:
        return self.route.framing is not None or self.get("stream") is True

    @property
    def framing(self) -> type[Framing]:
        return self.route.framing or Framing
