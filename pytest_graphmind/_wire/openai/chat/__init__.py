"""The dialect of Chat Completions."""

from ..content import without_cache_marks
from ..errors import error_body, too_long_body
from ..requests import (
    VOCABULARY,
    as_sent,
    comparable_field,
    counts_in_matching,
    forced_format,
    habits,
    settings,
    versions,
)
from .events import (
    error_event,
    event_kind,
    events_of,
    opened_tool_requests,
    packed,
    pieces,
    stream_reader,
    unpacked,
    with_texts,
)
from .messages import comparable_message, reply, turn, with_sorted_reports, with_tools_masked
from .reading import instruction_blocks, message_blocks, reply_blocks, wording
from .replies import render, repeated, scripted
from .requests import continued_reply, endpoint, guessed_url, held_conversation, recognises, route, tools
