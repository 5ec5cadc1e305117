"""Events of either dialect: reading an odd one, changing one, and the rows in which a cassette holds deltas."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..._base.json_values import Json, as_object
from ..frames import Frame, checked_frame, fields_of
from ..meaning import Piece

DONE = "data: [DONE]\n\n"
_PER_LINE = 32
_PADDING = "obfuscation"


def is_done(frame: Frame) -> bool:
    return isinstance(frame, str) and fields_of(frame)[1].lstrip().startswith("[DONE]")


@dataclass(frozen=True)
class Rows:
    """A row is `[event, text, text, ...]`. A text stands for the event before it, with that text in it.

    Events that are numbered count on. Where the API pads its events, a text comes as `[text, padding]`.
    """

    pieces: Callable[[Frame], list[Piece]]
    with_texts: Callable[[Frame, list[str]], Frame]

    def packed(self, frames: list[Frame]) -> list[Json]:
        rows: list[list[Json]] = []
        for before, frame in zip([None, *frames], frames, strict=False):
            if (short := self._shortened(before, frame)) is not None and len(rows[-1]) <= _PER_LINE:
                rows[-1].append(short)
            else:
                rows.append([frame])
        return [row if row[1:] else row[0] for row in rows]

    def _shortened(self, before: Frame | None, frame: Frame) -> Json:
        if not (isinstance(before, dict) and isinstance(frame, dict) and self.pieces(before)):
            return None
        text, padding = max((piece.text for piece in self.pieces(frame)), default=""), frame.get(_PADDING)
        short = [text, padding] if isinstance(padding, str) else text
        return short if self._after(before, short) == frame else None

    def _after(self, before: Frame, short: Json) -> Frame:
        match short:
            case str(text):
                padded = {}
            case [str(text), str(padding)]:
                padded = {_PADDING: padding}
            case _:
                raise ValueError("a row of deltas in its response holds something that is no text")
        # Some hosts send empty texts beside the one that counts, and some send that one twice.
        pieces = self.pieces(before)
        frame = as_object(self.with_texts(before, [text if piece.text or not pieces[1:] else "" for piece in pieces]))
        frame.update(padded)
        if type(number := frame.get("sequence_number")) is int:
            frame["sequence_number"] = number + 1
        return frame

    def unpacked(self, items: list[Json]) -> list[Frame]:
        frames: list[Frame] = []
        for item in items:
            if not isinstance(item, list):
                frames.append(checked_frame(item))
            elif item and isinstance(item[0], dict) and self.pieces(item[0]):
                frames.append(item[0])
                for short in item[1:]:
                    frames.append(self._after(frames[-1], short))
            else:
                raise ValueError("a row of deltas in its response does not begin with a delta")
        return frames
