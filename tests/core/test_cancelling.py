"""`CancelScope` and `Deadlines`, which stop turns and silent requests."""

import asyncio
import contextvars
import gc
import random
import weakref

import pytest

from retinue._support.cancelling import CancelScope, Deadlines


async def wait(deadlines, limit, seconds):
    with CancelScope() as scope:
        deadlines.add(scope, limit)
        try:
            await asyncio.sleep(seconds)
        finally:
            deadlines.discard(scope)


async def test_a_scope_that_has_timed_out_leaves_its_task_usable():
    with pytest.raises(TimeoutError):
        await wait(Deadlines(), 0, 60)
    assert asyncio.current_task().cancelling() == 0
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0):
            await asyncio.sleep(60)


async def test_the_tasks_own_cancellation_wins_over_that_of_a_scope():
    scope = CancelScope()

    async def work():
        with scope:
            await asyncio.sleep(60)

    task = asyncio.create_task(work())
    await asyncio.sleep(0)
    scope.cancel()
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


async def test_of_two_nested_scopes_the_outer_one_gives_the_reason():
    class Outer(CancelScope):
        def reason(self):
            return LookupError()

    loop = asyncio.get_running_loop()
    with pytest.raises(LookupError), Outer() as outer, CancelScope() as inner:
        loop.call_soon(inner.cancel)
        loop.call_soon(outer.cancel)
        await asyncio.sleep(60)
    assert asyncio.current_task().cancelling() == 0


async def test_cancelling_a_scope_that_is_over_does_nothing():
    with CancelScope() as scope:
        pass
    scope.cancel()
    await asyncio.sleep(0)
    assert asyncio.current_task().cancelling() == 0


@pytest.mark.parametrize("seed", range(5))
async def test_each_deadline_comes_and_none_comes_early(seed):
    chance, deadlines, loop = random.Random(seed), Deadlines(), asyncio.get_running_loop()

    async def one(start, limit):
        await asyncio.sleep(start)
        if limit is None:
            # Its distant deadline is the one that the timer may be left waiting for.
            await wait(deadlines, 600, start)
            return
        began = loop.time()
        with pytest.raises(TimeoutError):
            await wait(deadlines, limit, 30)
        assert loop.time() - began >= limit

    limits = [chance.choice([None, chance.uniform(0, 0.05)]) for _ in range(100)]
    await asyncio.gather(*[one(chance.uniform(0, 0.05), limit) for limit in limits])


async def test_the_timer_keeps_no_callers_context_alive():
    class Secret:
        pass

    variable, deadlines, secret = contextvars.ContextVar("secret"), Deadlines(), Secret()
    reference = weakref.ref(secret)

    async def call(value):
        variable.set(value)
        await wait(deadlines, 600, 0)

    await asyncio.create_task(call(secret))
    del secret
    await asyncio.sleep(0)
    gc.collect()
    assert reference() is None
