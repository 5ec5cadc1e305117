"""One refund agent on each stack. Nothing here knows of the harness, and a library is imported on first use."""

import asyncio
import json

import pytest

from ..conftest import KEY, OPENAI_KEY, connect, connect_openai
from ..server import last_text, use

QUESTION = "Please refund order 4471."
CLAUDE, GPT = "claude-sonnet-5-5", "gpt-4.1"
need = pytest.importorskip


def respond(body):
    """The model calls the first tool that it is offered, and then repeats its result."""
    if len(body["messages"]) == 1:
        return [use(body["tools"][0]["name"], order_id="4471")]
    result = body["messages"][-1]["content"][-1]["content"]
    return f"You said: {result if isinstance(result, str) else last_text({'messages': [{'content': result}]})}"


def make_refund(ledger, is_async=False):
    """`ledger` gets each order that is paid. If it holds an exception, that is raised in place of the next."""

    def refund(order_id: str) -> str:
        """Pays an order back."""
        if ledger and isinstance(ledger[-1], BaseException):
            raise ledger.pop()
        ledger.append(order_id)
        return f"refunded {order_id}"

    async def later(order_id: str) -> str:
        """Pays an order back."""
        return refund(order_id)

    later.__name__ = "refund"
    return later if is_async else refund


def langchain_model(server, dialect):
    if dialect == "anthropic":
        return need("langchain_anthropic").ChatAnthropic(model=CLAUDE, max_tokens=100, base_url=server.url, api_key=KEY)
    options = {"base_url": server.openai_url, "api_key": OPENAI_KEY, "use_responses_api": dialect == "responses"}
    return need("langchain_openai").ChatOpenAI(model=GPT, **options)


def langchain(server, dialect, tool, question=QUESTION):
    agent = need("langchain.agents").create_agent(langchain_model(server, dialect), [tool])
    state = {"messages": [("user", question)]}
    is_async = asyncio.iscoroutinefunction(tool)
    return (asyncio.run(agent.ainvoke(state)) if is_async else agent.invoke(state))["messages"][-1].text


def pydantic_model(server, dialect):
    if dialect == "anthropic":
        provider = need("pydantic_ai.providers.anthropic").AnthropicProvider(anthropic_client=connect(server, True))
        return need("pydantic_ai.models.anthropic").AnthropicModel(CLAUDE, provider=provider)
    provider = need("pydantic_ai.providers.openai").OpenAIProvider(openai_client=connect_openai(server, True))
    models = need("pydantic_ai.models.openai")
    return (models.OpenAIChatModel if dialect == "chat" else models.OpenAIResponsesModel)(GPT, provider=provider)


def pydantic_ai(server, dialect, tool, question=QUESTION):
    agent = need("pydantic_ai").Agent(pydantic_model(server, dialect), tools=[tool])
    return asyncio.run(agent.run(question)).output


def agents_model(server, dialect):
    agents = need("agents")
    if dialect == "anthropic":
        need("litellm")
        model = need("agents.extensions.models.litellm_model").LitellmModel
        return model(f"anthropic/{CLAUDE}", base_url=server.url, api_key=KEY)
    model = agents.OpenAIChatCompletionsModel if dialect == "chat" else agents.OpenAIResponsesModel
    return model(GPT, connect_openai(server, True))


def openai_agents(server, dialect, tool, question=QUESTION):
    agents = need("agents")
    tool = tool if isinstance(tool, agents.FunctionTool) else agents.function_tool(tool)
    agent = agents.Agent("shop", model=agents_model(server, dialect), tools=[tool])
    return asyncio.run(agents.Runner.run(agent, question)).final_output


def strands_model(server, dialect):
    if dialect == "anthropic":
        model = need("strands.models.anthropic").AnthropicModel
        return model(client_args={"api_key": KEY, "base_url": server.url}, model_id=CLAUDE, max_tokens=100)
    if dialect == "chat":
        model = need("strands.models.openai").OpenAIModel
    else:
        model = need("strands.models.openai_responses").OpenAIResponsesModel
    return model(client_args={"api_key": OPENAI_KEY, "base_url": server.openai_url}, model_id=GPT)


def strands(server, dialect, tool, question=QUESTION):
    library = need("strands")
    tool = tool if hasattr(tool, "tool_name") else library.tool(tool)
    agent = library.Agent(model=strands_model(server, dialect), tools=[tool], callback_handler=None)
    return str(agent(question)).strip()


def tool_runner(server, dialect, tool, question=QUESTION):
    sdk, is_async = need("anthropic.lib.tools"), asyncio.iscoroutinefunction(tool)
    tool = tool if hasattr(tool, "call") else (sdk.beta_async_tool if is_async else sdk.beta_tool)(tool)
    runner = connect(server, is_async).beta.messages.tool_runner(
        model=CLAUDE, max_tokens=100, tools=[tool], messages=[{"role": "user", "content": question}]
    )
    return (asyncio.run(runner.until_done()) if is_async else runner.until_done()).content[0].text


def openai_sdk(server, dialect, tool, question=QUESTION):
    """A loop of one's own. Its tool is a plain function, which no adapter can see."""
    client, said = connect_openai(server), [{"role": "user", "content": question}]
    schema = {"name": "refund", "parameters": {"type": "object", "properties": {"order_id": {"type": "string"}}}}
    while dialect == "chat":
        reply = client.chat.completions.create(
            model=GPT, messages=said, tools=[{"type": "function", "function": schema}]
        )
        said.append(message := reply.choices[0].message)
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            said.append(
                {"role": "tool", "tool_call_id": call.id, "content": tool(**json.loads(call.function.arguments))}
            )
    while True:
        reply = client.responses.create(model=GPT, input=said, tools=[{"type": "function", **schema}])
        said += reply.output
        if not (calls := [item for item in reply.output if item.type == "function_call"]):
            return reply.output_text
        for call in calls:
            output = tool(**json.loads(call.arguments))
            said.append({"type": "function_call_output", "call_id": call.call_id, "output": output})


FRAMEWORKS = [langchain, pydantic_ai, openai_agents, strands]
# Each stack with tools of its own, on one dialect.
SEAMS = [
    *((stack, "anthropic") for stack in (langchain, pydantic_ai, strands, tool_runner)),
    (openai_agents, "responses"),
]
MATRIX = [
    *((stack, dialect) for stack in FRAMEWORKS for dialect in ("anthropic", "chat", "responses")),
    (tool_runner, "anthropic"),
    (openai_sdk, "chat"),
    (openai_sdk, "responses"),
]


def over(cases):
    return pytest.mark.parametrize(("stack", "dialect"), cases, ids=[f"{a.__name__}-{b}" for a, b in cases])
