"""Short ways to write request bodies."""

OLD, BOTH, NEW, BOUND = "claude-haiku-4-5", "claude-opus-4-6", "claude-opus-5-5", "claude-opus-5-6"
BUDGET, ADAPTIVE = {"type": "enabled", "budget_tokens": 1024}, {"type": "adaptive"}


def body(*messages, model=OLD, **fields):
    return {"model": model, "max_tokens": 4096, "messages": list(messages) or [user("Hi")], **fields}


def _message(role):
    def build(*blocks):
        plain = len(blocks) == 1 and isinstance(blocks[0], str)
        return {"role": role, "content": blocks[0] if plain else [text(b) if isinstance(b, str) else b for b in blocks]}

    return build


user, assistant, system = map(_message, ("user", "assistant", "system"))


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def call(id="a", **fields):
    return {"type": "tool_use", "id": id, "name": "look", "input": {}, **fields}


def result(id="a", **fields):
    return {"type": "tool_result", "tool_use_id": id, "content": "ok", **fields}


def tool(name="look", **fields):
    return {"name": name, "input_schema": {"type": "object"}, **fields}


def thought(label, **fields):
    return {"type": "thinking", "thinking": f"SECRET reasoning {label}", "signature": f"SECRET-sig-{label}", **fields}
