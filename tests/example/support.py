"""A small support agent on the plain SDK. It knows nothing about pytest-graphmind."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import anthropic

MODEL = "claude-sonnet-5"
SYSTEM = "You are a friendly support agent for a kitchenware shop. Check the order and the policy before you refund."
TICKET = "Order 4471 arrived broken. Can I have my money back?"
BUSY = "Sorry, we are very busy right now. Please try again in a few minutes."

ORDERS = {"4471": {"item": "teapot", "cents": 1999, "status": "delivered"}}
# The shop's ledger. Adding to it is the side effect that tests must not repeat.
REFUNDS = []


class CardDeclined(Exception):
    pass


def find_order(order_id):
    return ORDERS[order_id]


def refund_policy(reason):
    return {"reason": reason, "full_refund": reason in ("broken", "lost")}


def issue_refund(order_id, cents):
    REFUNDS.append((order_id, cents))
    return {"refund_id": f"re_{uuid.uuid4().hex[:8]}", "cents": cents}


TOOLS = {"find_order": find_order, "refund_policy": refund_policy, "issue_refund": issue_refund}


def _schema(name, description, **arguments):
    properties = {argument: {"type": kind} for argument, kind in arguments.items()}
    schema = {"type": "object", "properties": properties, "required": list(arguments)}
    return {"name": name, "description": description, "input_schema": schema}


SCHEMAS = [
    _schema("find_order", "Look up an order.", order_id="string"),
    _schema("refund_policy", "What we refund for a reason: broken, lost or unwanted.", reason="string"),
    _schema("issue_refund", "Pay an order back.", order_id="string", cents="integer"),
]


def handle(client, tools, ticket, on_text=None):
    """Answers a ticket. With `on_text`, the replies are streamed to it as they are written."""
    messages = [{"role": "user", "content": ticket}]
    for _ in range(10):
        try:
            reply = _think(client, messages, on_text)
        except anthropic.APIError:
            return BUSY
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            return "".join(block.text for block in reply.content if block.type == "text")
        with ThreadPoolExecutor() as pool:
            results = list(pool.map(lambda call: _use_tool(tools, call), calls))
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    return "A colleague will take over from here."


def _think(client, messages, on_text):
    request = {"model": MODEL, "max_tokens": 1024, "system": SYSTEM, "tools": SCHEMAS, "messages": messages}
    if on_text is None:
        return client.messages.create(**request)
    with client.messages.stream(**request) as stream:
        try:
            for text in stream.text_stream:
                on_text(text)
        except Exception as error:
            # Before SDK 2.0, a dropped connection surfaces as an error of the HTTP library.
            if type(error).__module__.startswith("httpx"):
                raise anthropic.APIConnectionError(request=stream.response.request) from error
            raise
        return stream.get_final_message()


def _use_tool(tools, call):
    result = {"type": "tool_result", "tool_use_id": call.id}
    try:
        return {**result, "content": json.dumps(tools[call.name](**call.input))}
    except Exception as error:
        return {**result, "content": f"{type(error).__name__}: {error}", "is_error": True}
