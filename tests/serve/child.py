"""An agent that knows nothing of the harness. For each line of input it runs a tool loop, and prints the outcome.

A line is `DIALECT plain|stream WORDS`. The SDKs take their address and key from the environment.
"""

import functools
import json
import sys

SCHEMA = {"type": "object"}


@functools.cache
def client(vendor):
    return getattr(__import__(vendor.lower()), vendor)()


def messages(history, stream):
    api = client("Anthropic").messages
    request = {"model": "synthetic", "max_tokens": 50, "tools": [{"name": "look_up", "input_schema": SCHEMA}]}
    if stream:
        with api.stream(**request, messages=history) as events:
            blocks = events.get_final_message().content
    else:
        blocks = api.create(**request, messages=history).content
    if blocks[0].type == "text":
        return blocks[0].text
    result = {"type": "tool_result", "tool_use_id": blocks[0].id, "content": "500"}
    history += [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]


def chat(history, stream):
    api, tool = client("OpenAI").chat.completions, {"name": "look_up", "parameters": SCHEMA}
    request = {"model": "synthetic", "messages": history, "tools": [{"type": "function", "function": tool}]}
    if stream:
        with api.stream(**request) as events:
            message = events.get_final_completion().choices[0].message
    else:
        message = api.create(**request).choices[0].message
    if not message.tool_calls:
        return message.content
    history += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "500"}]


def responses(history, stream):
    api, tool = client("OpenAI").responses, {"type": "function", "name": "look_up", "parameters": SCHEMA}
    reply = api.create(model="synthetic", input=history, tools=[tool], stream=stream)
    reply = list(reply)[-1].response if stream else reply
    if reply.output_text:
        return reply.output_text
    history += [*reply.output, {"type": "function_call_output", "call_id": reply.output[0].call_id, "output": "500"}]


def run(dialect, how, words):
    history = [{"role": "user", "content": words}]
    try:
        while not (answer := globals()[dialect](history, how == "stream")):
            pass
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return answer


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(run(*line.strip().split(" ", 2))), flush=True)
