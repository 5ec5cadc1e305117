"""One chat on each public library, as its manual writes it. Each returns a `say` that keeps the history."""

from ..conftest import connect
from ..stacks.stacks import agents_model, langchain_model, need, pydantic_model, strands_model
from .chats import PAID, REQUEST

MODEL = "claude-sonnet-5-5"


def find_order(order_id: str) -> str:
    """Looks an order up."""
    return "A teapot for 1999 cents."


def refund_policy(reason: str) -> str:
    """Says what is refunded."""
    return "Broken goods are refunded in full."


def refund(order_id: str, cents: int = 5000) -> str:
    """Pays an order back."""
    PAID.append(cents)
    return "Refunded."


def refund_with_no_default(order_id: str, cents: int) -> str:
    """Pays an order back."""
    return refund(order_id, cents)


TOOLS = [find_order, refund_policy, refund]
WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search"}


def tool_runner(server, dialect, stream, searches=False, **settings):
    tools = [*map(need("anthropic.lib.tools").beta_tool, TOOLS), *[WEB_SEARCH] * searches]
    client, history = connect(server), []

    def say(words):
        history.append({"role": "user", "content": words})
        runner = client.beta.messages.tool_runner(
            model=MODEL, max_tokens=1000, tools=tools, messages=list(history), stream=stream, **settings
        )
        try:
            answer = runner.until_done()
        finally:
            history[:] = runner._params["messages"]
        return "".join(block.text for block in answer.content if block.type == "text")

    return say


def pydantic_ai(server, dialect, stream):
    agent, history = (
        need("pydantic_ai").Agent(pydantic_model(server, dialect), tools=TOOLS, model_settings={"max_tokens": 1000}),
        [],
    )

    async def ignore(context, events):
        async for _ in events:
            pass

    async def say(words):
        result = await agent.run(words, message_history=history, event_stream_handler=ignore if stream else None)
        history[:] = result.all_messages()
        return result.output

    return say


def langchain(server, dialect, stream, searches=False, default=True):
    model = langchain_model(server, dialect).model_copy(update={"streaming": stream, "require_finish_signal": True})
    saver = need("langgraph.checkpoint.memory").InMemorySaver()
    tools = TOOLS if default else [*TOOLS[:2], need("langchain_core.tools").tool("refund")(refund_with_no_default)]
    agent = need("langchain.agents").create_agent(model, [*tools, *[WEB_SEARCH] * searches], checkpointer=saver)

    def say(words):
        state = agent.invoke({"messages": [("user", words)]}, {"configurable": {"thread_id": "1"}})
        return str(state["messages"][-1].text)

    return say


def strands(server, dialect, stream):
    library = need("strands")
    agent = library.Agent(strands_model(server, dialect), tools=[*map(library.tool, TOOLS)], callback_handler=None)
    return lambda words: str(agent(words))


def openai_agents(server, dialect, stream, strict=True):
    library = need("agents")
    tools = [library.function_tool(tool, strict_mode=strict) for tool in TOOLS]
    agent, session = library.Agent("shop", model=agents_model(server, dialect), tools=tools), library.SQLiteSession("1")

    async def say(words):
        if not stream:
            return (await library.Runner.run(agent, words, session=session)).final_output
        result = library.Runner.run_streamed(agent, words, session=session)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return say


def scenario_of(library, server, dialect="anthropic", stream=False, follows_up=True, **options):
    def scenario(gm):
        say = library(server, dialect, stream, **options)
        if follows_up:
            gm.follow_up(say)
        return say(REQUEST)

    async def async_scenario(gm):
        await scenario(gm)

    return async_scenario if library in (pydantic_ai, openai_agents) else scenario
