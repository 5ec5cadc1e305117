"""The dialect of Anthropic's Messages API, also as Bedrock, Vertex and Foundry speak it."""

from .errors import error_body, error_event, too_long_body
from .events import event_kind, events_of, opened_tool_requests, pieces, stream_reader, with_texts
from .messages import comparable_message, reply, turn, with_sorted_reports, with_tools_masked, without_cache_marks
from .odd_replies import habits
from .reading import instruction_blocks, message_blocks, reply_blocks
from .replies import render, repeated
from .requests import (
    VOCABULARY,
    as_sent,
    comparable_field,
    continued_reply,
    counts_in_matching,
    endpoint,
    forced_format,
    guessed_url,
    held_conversation,
    recognises,
    route,
    settings,
    tools,
    versions,
)
from .rows import packed, unpacked
from .wording import wording
