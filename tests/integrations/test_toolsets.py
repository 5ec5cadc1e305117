"""The SDK's computer and browser toolsets."""

import pytest

from pytest_graphmind import AbortError, GraphMind, InvariantError, UsageError

from ..conftest import ask, connect
from ..flavors import done, on_each_flavor
from ..server import use

sdk = pytest.importorskip("anthropic.tools.browser") and pytest.importorskip("anthropic.tools")


def desktop(flavor=None, **options):
    as_member = flavor.tool if flavor else lambda member: member
    is_async = flavor and flavor.is_async

    class Desktop(
        sdk.BetaAsyncAbstractComputerToolset20260801 if is_async else sdk.BetaAbstractComputerToolset20260801
    ):
        clicks = shots = 0

        @as_member
        def left_click(self, context, input):
            self.clicks += 1
            if input.coordinate[0] > 100:
                raise sdk.ToolError("off the screen")

        @as_member
        def screenshot(self, context, input):
            self.shots += 1
            return sdk.BetaScreenshotResult(data="aGk=")

    return Desktop(**options)


class Browser(sdk.BetaAbstractBrowserToolset20260801):
    def __enter__(self):
        self.visited = []
        return super().__enter__()

    def navigate(self, context, input):
        self.visited.append(input.url)
        return sdk.BetaBrowserNavigateResult(url=input.url)

    def _browser_state(self, context):
        return sdk.BetaBrowserState(tabs=[])


def member(family, name, **arguments):
    return {**use(name, **arguments), "toolset_name": family}


LOOK = member("computer", "screenshot")
CLICK, MISS = (member("computer", "left_click", coordinate=[x, 2]) for x in (1, 999))


def run(gm, client, tools):
    return gm.wrap_client(client).beta.messages.tool_runner(**ask(), tools=tools).until_done()


@pytest.mark.parametrize(
    ("replay", "ran"), [(None, (2, 1)), (["screenshot"], (2, 0)), (["computer"], (0, 0)), (True, (0, 0))]
)
@on_each_flavor
async def test_members_are_recorded_and_served(flavor, server, cassette, replay, ran):
    server.say([LOOK, CLICK], [MISS], "Done.")
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            tools = gm.wrap_tools([computer := desktop(flavor)], replay=replay)
            assert (await done(run(gm, flavor.client(server), tools))).content[0].text == "Done."
        assert [(call.instance_id, call.input, call.status) for call in gm.calls("tool:left_click")] == [
            ("toolu_synthetic_1_1", {"coordinate": [1, 2]}, "ok"),
            ("toolu_synthetic_2_0", {"coordinate": [999, 2]}, "error"),
        ]
    assert (computer.clicks, computer.shots) == ran
    assert server.requests[0].body["tools"] == [computer.to_dict()]


@pytest.mark.parametrize("wrap", [True, False], ids=["wrapped", "captured"])
@on_each_flavor
async def test_members_are_served_by_the_option_and_are_in_the_hint(flavor, server, cassette, wrap):
    server.say([LOOK, CLICK], "Done.")
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode, replay_tools=["left_click"]) as gm:
            tools = [computer := desktop(flavor)]
            await done(run(gm, flavor.client(server), gm.wrap_tools(tools) if wrap else tools))
        assert [call.node for call in gm.calls("tool:*")] == ["tool:screenshot", "tool:left_click"]
    assert (computer.clicks, computer.shots) == (0, 1)
    [hint] = [event.payload for event in gm.events if event.type == "graph.hint"]
    assert {node.name: node.ungated for node in hint.nodes[1:]} == {"left_click": False, "screenshot": False}


def test_a_member_is_held_and_aborted(server):
    server.say([CLICK])
    with GraphMind() as gm:
        hold = gm.hold("tool:left_click")
        job = gm.start(run, gm, connect(server), gm.wrap_tools([computer := desktop()]))
        with hold as pause:
            pause.abort()
        with pytest.raises(AbortError):
            job.result(10)
    assert computer.clicks == 0


def test_a_wrapped_toolset_is_the_same_browser(server):
    server.say([member("browser", "navigate", url="https://shop.example/")] * 2)
    browser = Browser(url_policy=lambda context, url: None)
    with GraphMind() as gm:
        [wrapped] = gm.wrap_tools(gm.wrap_tools([browser]))
        first, second = gm.wrap_client(connect(server)).beta.messages.create(**ask()).content
        with wrapped:
            assert not wrapped.tool_result(first).get("is_error")
            browser.tool_result(second)
            assert len(gm.calls("tool:navigate")) == 1
            wrapped.tool_result(second)
    assert isinstance(wrapped, Browser)
    assert wrapped.visited == browser.visited == ["https://shop.example/"] * 3
    with pytest.raises(InvariantError):
        gm.assert_at_most_once("tool:navigate")
    with pytest.raises(sdk.ToolsetClosedError):
        browser.tool_result(first)


def test_only_members_that_are_on_can_be_named():
    with GraphMind() as gm:
        with pytest.raises(UsageError, match=r"'zoom'.*: computer, left_click, screenshot$"):
            gm.wrap_tools([desktop()], replay=["zoom"])
        with pytest.raises(UsageError, match="only wrap_tools"):
            gm.tool(desktop())
