"""Lets a test be written once, as a coroutine, and run on a plain thread, on asyncio and on trio."""

import contextlib
import functools
import inspect
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from .conftest import connect

# Only a broken test waits this long.
PATIENCE = 20


class Flavor:
    def __init__(self, name):
        self.name = name
        self.is_async = name != "threads"

    def __repr__(self):
        return self.name

    def run(self, function):
        if self.is_async:
            return anyio.run(function, backend=self.name)
        try:
            function().send(None)
        except StopIteration as done:
            return done.value
        raise AssertionError("a synchronous test tried to suspend")

    def client(self, server, **options):
        return connect(server, self.is_async, **options)

    def tool(self, function):
        @functools.wraps(function)
        async def async_tool(*args, **kwargs):
            await anyio.lowlevel.checkpoint()
            return function(*args, **kwargs)

        return async_tool if self.is_async else function

    async def together(self, *functions):
        """Runs coroutine functions side by side. Returns the result or the exception of each."""
        outcomes = [None] * len(functions)

        async def run_one(index):
            try:
                outcomes[index] = await functions[index]()
            except Exception as error:
                outcomes[index] = error

        if self.is_async:
            with anyio.fail_after(PATIENCE):
                async with anyio.create_task_group() as group:
                    for index in range(len(functions)):
                        group.start_soon(run_one, index)
        else:
            with ThreadPoolExecutor(len(functions)) as pool:
                list(pool.map(self.run, [functools.partial(run_one, index) for index in range(len(functions))]))
        return outcomes

    async def wait(self, event):
        """Waits for a `threading.Event`."""
        assert await anyio.to_thread.run_sync(event.wait, PATIENCE) if self.is_async else event.wait(PATIENCE)

    @contextlib.asynccontextmanager
    async def entered(self, manager):
        if self.is_async:
            async with manager as value:
                yield value
        else:
            with manager as value:
                yield value


def on_each_flavor(test):
    @functools.wraps(test)
    def run(**arguments):
        arguments["flavor"].run(functools.partial(test, **arguments))

    flavors = [Flavor(name) for name in ("threads", "asyncio", "trio")]
    return pytest.mark.parametrize("flavor", flavors, ids=lambda flavor: flavor.name)(run)


async def done(value):
    return await value if inspect.isawaitable(value) else value


async def listed(items, into=None):
    into = [] if into is None else into
    if hasattr(items, "__aiter__"):
        async for item in items:
            into.append(item)
    else:
        for item in items:
            into.append(item)
    return into
