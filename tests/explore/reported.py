"""Small agents, each with a fault that was reported in a public project. Each is the careful chat but for that fault.

They are written from the reports' triggers and symptoms, and share no code with those projects.
"""

import asyncio
import contextlib
import json

from ..server import use
from . import chats
from .chats import AsyncChat, Chat, GaveUp


def flawed(*flaws):
    return lambda client, tools, /, **settings: Chat(client, tools, flaws, **settings)


def one_call_at_a_time(body):
    turns = [[use("find_order", order_id="4471")], [use("refund", order_id="4471", cents=1999)], "It is refunded."]
    return turns[len(body["messages"]) // 2]


def refund_beside_a_look_up(body):
    turns = [[use("refund", order_id="4471", cents=1999), use("find_order", order_id="4471")], "It is refunded."]
    return turns[len(body["messages"]) // 2]


def calls_in(message):
    return [block for block in message["content"] if getattr(block, "type", None) == "tool_use"]


# The user interrupts


class TakesNoPromptAfterAnOpenCall(AsyncChat):
    def report(self, calls, results):
        if len(results) == len(calls):
            super().report(calls, results)

    def after_a_failure(self, kept):
        pass

    def begin(self, words):
        if self.messages and calls_in(self.messages[-1]):
            raise GaveUp("the history has calls that were not processed")
        return super().begin(words)


class DropsTheInterruptedReply(Chat):
    def report(self, calls, results):
        if len(results) < len(calls):
            self.messages.pop()
        super().report(calls, results)


class KeepsHalfACall(Chat):
    """It stores the arguments as they stream in, and reads what is left of them when the next turn begins."""

    arguments_so_far = ""

    def ask(self):
        with self.client.messages.stream(**self.settings, messages=self.messages) as stream:
            for event in stream:
                if event.type == "input_json":
                    self.arguments_so_far += event.partial_json
                elif event.type == "content_block_stop":
                    self.arguments_so_far = ""
            return stream.get_final_message()

    def begin(self, words):
        json.loads(self.arguments_so_far or "{}")
        return super().begin(words)


class NotesTheInterruptFirst(Chat):
    def report(self, calls, results):
        if len(results) < len(calls):
            self.messages.append({"role": "user", "content": "[Interrupted]"})
        super().report(calls, results)


class ResumesTheWholeBatch(Chat):
    interrupted = None

    def hear(self, answer):
        self.answer = answer
        return super().hear(answer)

    def report(self, calls, results):
        if len(results) < len(calls):
            self.interrupted = calls
        else:
            super().report(calls, results)

    def after_a_failure(self, kept):
        pass

    def begin(self, words):
        if calls := self.interrupted:
            self.report(calls, [self.use(call, self.answer) for call in calls])
        return super().begin(words)


# A tool fails


class EndsTheRunAtAFailure(Chat):
    def failure(self, call, error):
        raise GaveUp("a tool failed") from error

    def report(self, calls, results):
        if len(results) == len(calls):
            super().report(calls, results)

    def after_a_failure(self, kept):
        pass


class TriesAnotherWayToCall(Chat):
    def use(self, call, answer):
        with contextlib.suppress(Exception):
            return self.result(call, self.tools[call.name](**self.arguments(call, answer)))
        return super().use(call, answer)


class ThrowsTheBatchAway(Chat):
    def report(self, calls, results):
        if errors := [result["content"] for result in results if result.get("is_error")]:
            self.messages[-1] = {"role": "user", "content": f"That step failed: {errors[0]}"}
        else:
            super().report(calls, results)


class LosesTheIdOfACancelledCall(AsyncChat):
    async def say(self, words):
        self.begin(words)
        while calls := self.hear(answer := await self.think()):
            outcomes = await asyncio.gather(*(self.use(call, answer) for call in calls), return_exceptions=True)
            lost = {"type": "tool_result", "tool_use_id": "", "content": "It failed.", "is_error": True}
            self.report(calls, [lost if isinstance(each, BaseException) else each for each in outcomes])
        return self.words_of(answer)


# The reply is cut off


class AsksAgainForMissingArguments(Chat):
    def think(self):
        while True:
            answer = super().think()
            calls = calls_in({"content": answer.content})
            if all(chats.VALIDATORS[call.name].is_valid(call.input) for call in calls):
                return answer


class TakesBadJsonForNoArguments(Chat):
    def arguments(self, call, answer):
        return super().arguments(call, answer) if answer.stop_reason == "tool_use" else {}


class StopsAtMaxTokens(Chat):
    def hear(self, answer):
        calls = super().hear(answer)
        if answer.stop_reason == "max_tokens":
            raise GaveUp("out of tokens")
        return calls

    def after_a_failure(self, kept):
        pass


class ComplainsOfEachCut(Chat):
    def think(self):
        while (answer := super().think()).stop_reason == "max_tokens":
            self.messages.append({"role": "user", "content": "Your call was incomplete. Make it again."})
        return answer


class KnowsOnlyMaxTokens(Chat):
    def arguments(self, call, answer):
        if answer.stop_reason == "model_context_window_exceeded":
            answer = answer.model_copy(update={"stop_reason": "tool_use"})
        return super().arguments(call, answer)


# The reply is odd


class RetriesARefusal(Chat):
    tries = 3

    def think(self):
        for _ in range(self.tries):
            if (answer := super().think()).content:
                return answer
        raise GaveUp("the response was invalid")


class RetriesARefusalForEver(RetriesARefusal):
    tries = 10**9


class TakesAPauseForTheEnd(Chat):
    def think(self):
        answer = super().think()
        return answer.model_copy(update={"stop_reason": "end_turn"}) if answer.stop_reason == "pause_turn" else answer

    def words_of(self, answer):
        return answer.content[-1].text


class AsksForAnAnswerAfterAPause(Chat):
    def hear(self, answer):
        calls = super().hear(answer)
        if answer.stop_reason == "pause_turn":
            self.messages.append({"role": "user", "content": "Answer in text, or call a tool."})
        return calls


class LooksItsToolUpUnguarded(Chat):
    def use(self, call, answer):
        self.tools[call.name]
        return super().use(call, answer)


class GivesUpAtAnUnknownTool(Chat):
    def use(self, call, answer):
        if call.name not in self.tools:
            raise GaveUp(f"there is no tool {call.name}")
        return super().use(call, answer)


class AsksAgainAboutTheLastCall(Chat):
    def report(self, calls, results):
        if errors := [result for result in results if result.get("is_error")]:
            self.messages.append({"role": "user", "content": [errors[0] | {"tool_use_id": calls[-1].id}]})
        else:
            super().report(calls, results)


class KeepsTheFirstCall(Chat):
    def hear(self, answer):
        extra = calls_in({"content": answer.content})[1:]
        return super().hear(answer.model_copy(update={"content": [it for it in answer.content if it not in extra]}))


class AnswersTheFirstCall(Chat):
    def hear(self, answer):
        return super().hear(answer)[:1]


class JoinsItsThinking(Chat):
    def hear(self, answer):
        if thoughts := [block for block in answer.content if block.type == "thinking"]:
            joined = thoughts[0].model_copy(update={"thinking": " ".join(block.thinking for block in thoughts)})
            answer = answer.model_copy(update={"content": [joined, *(b for b in answer.content if b not in thoughts)]})
        return super().hear(answer)


class HasNoStepLimit(Chat):
    def out_of_steps(self):
        return self.say("Go on.")


# The history is too long


class KeepsTheLastMessage(Chat):
    def shorten(self):
        self.messages[:-1] = [{"role": "user", "content": "In short, the user wants a refund."}]


class CondensesForEver(Chat):
    def pauses(self):
        return iter(lambda: 0, None)

    def shorten(self):
        self.messages[:] = [{"role": "user", "content": f"This is summary {len(str(self.messages))}."}]


class DropsOnlyOldMessages(Chat):
    def shorten(self):
        self.messages[0] = {"role": "user", "content": "[The beginning was removed.]"}


# The stream breaks


class RepairsBrokenArguments(Chat):
    def ask(self):
        with self.client.messages.stream(**self.settings, messages=self.messages) as stream:
            try:
                return stream.get_final_message()
            except Exception:
                if not calls_in({"content": (partial := stream.current_message_snapshot).content}):
                    raise
                return partial.model_copy(update={"stop_reason": "tool_use"})


class FallsBackOnlyBeforeTheStream(Chat):
    def before_a_retry(self, error):
        if getattr(error, "status_code", None) == 200:
            raise error
        super().before_a_retry(error)


class SetsNoTimeout(Chat):
    def __init__(self, client, tools, /, **settings):
        super().__init__(client, tools, timeout=None, **settings)
