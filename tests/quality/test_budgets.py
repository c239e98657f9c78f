import asyncio
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from retinue import (
    Agent,
    AuthenticationError,
    Collaborators,
    ConfigurationError,
    EmptyReply,
    Message,
    Middleware,
    ModelProfile,
    ModelResponse,
    Price,
    Retry,
    Usage,
)
from retinue.quality import Budget, BudgetExceeded
from retinue.testing import ScriptedModel, call

SPENDER = """
import asyncio, sys
from retinue import *
from retinue.quality import Budget, BudgetExceeded
from retinue.testing import ScriptedModel

async def answer(request):
    await asyncio.sleep(0.01)
    return ModelResponse(Message("assistant", "OK"), Usage(10, request.max_tokens))

async def main():
    budget = Budget(tokens=2_000, period="ever", max_output=100)
    async with Agent(ScriptedModel(then=answer), store=sys.argv[1], capabilities=[budget]) as agent:
        chats = [agent.conversation().chat("Hi", user="ann") for _ in range(12)]
        ends = await asyncio.gather(*chats, return_exceptions=True)
    print(sum(end.usage.total_tokens for end in ends if not isinstance(end, BudgetExceeded)))

asyncio.run(main())
"""


def using(tokens):
    return ModelResponse(Message("assistant", "OK"), Usage(0, tokens))


async def test_concurrent_processes_cannot_overspend(durable_url):
    command = [sys.executable, "-c", SPENDER, durable_url]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    spent = sum(int(process.communicate()[0]) for process in processes)
    assert 1_500 < spent <= 2_000
    async with Agent(store=durable_url) as agent:
        assert await Budget(tokens=1, period="ever").used(agent.store, tenant="ann") == spent


async def test_tenants_and_periods_are_apart(monkeypatch):
    now = [1_800_000_000.0]
    monkeypatch.setattr(time, "time", lambda: now[0])
    agent = Agent(ScriptedModel(then=using(950)), capabilities=[Budget(tokens=1_000)])
    ann = agent.conversation()
    await ann.chat("Hi", user="ann")
    with pytest.raises(BudgetExceeded, match="1,000 tokens for this day"):
        await ann.chat("Hi", user="ann")
    await agent.conversation().chat("Hi", user="bob")
    now[0] += 86_400
    assert (await ann.resume()).text == "OK"


@pytest.mark.parametrize("per", ["agent", ()])
async def test_children_are_charged_once(per):
    child = Agent(
        ScriptedModel(using(300)), name="clerk", capabilities=[Budget(tokens=90_000, per=per)]
    )
    budget = Budget(tokens=100_000, per=per)
    model = ScriptedModel(call("clerk", task="Go"), "Done.")
    agent = Agent(model, children=[child], capabilities=[budget])
    reply = await agent.chat("Go")
    assert await budget.used(agent.store, agent="clerk") == (
        300 if per else reply.usage.total_tokens
    )


async def test_dollars():
    budget = Budget(cost=0.01)
    model = ScriptedModel(then="OK", profile=ModelProfile("s:m", price=Price(1, 10)))
    agent = Agent(model, capabilities=[budget])
    reply = await agent.chat("Hi")
    assert 900 < model.requests[0].max_tokens < 1_000
    assert await budget.used(agent.store) == pytest.approx(reply.usage.cost)
    with pytest.raises(ConfigurationError, match="needs a price"):
        await agent.chat("Hi", model=ScriptedModel("OK", profile=ModelProfile("s:unknown")))


async def test_a_refused_call_is_free_and_a_cancelled_one_is_not():
    budget, called = Budget(tokens=10_000, max_output=100), asyncio.Event()

    async def hang(request):
        called.set()
        await asyncio.Event().wait()

    agent = Agent(ScriptedModel(AuthenticationError("No."), hang), capabilities=[budget])
    with pytest.raises(AuthenticationError):
        await agent.conversation().chat("Hi")
    assert await budget.used(agent.store) == 0
    task = asyncio.create_task(agent.conversation().chat("Hi"))
    await called.wait()
    task.cancel()
    await asyncio.wait([task])
    assert await budget.used(agent.store) > 100


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cost": 1, "tokens": 1},
        {"cost": -1},
        {"cost": 1, "per": "planet"},
        {"cost": 1, "period": ""},
    ],
)
def test_mistakes_fail_at_once(options):
    with pytest.raises(ConfigurationError):
        Budget(**options)


async def test_a_configured_cap_is_not_raised(provider):
    await Agent(provider.model(max_tokens=200), capabilities=[Budget(tokens=10**6)]).chat("Hi")
    assert provider.requests[0]["max_tokens"] == 200


@pytest.mark.parametrize("empty_answers", [2, 4])
async def test_every_billed_attempt_is_charged(empty_answers):
    empty = ModelResponse(Message("assistant"), Usage(10, 1))
    model = ScriptedModel(
        *[empty] * empty_answers, ModelResponse(Message("assistant", "OK"), Usage(10, 1))
    )
    budget = Budget(tokens=10_000)
    agent = Agent(model, capabilities=[budget, Collaborators(retry=Retry(delay=0))])
    with suppress(EmptyReply):
        await agent.chat("Hi")
    assert await budget.used(agent.store) == 11 * min(empty_answers + 1, 4)


async def test_a_call_that_middleware_makes_inside_another_is_charged():
    async def think_first(call, next):
        if call.purpose == "answer":
            await call.turn.ask(call.request, purpose="thought")
        return await next(call)

    model = ScriptedModel(then=lambda _: ModelResponse(Message("assistant", "OK"), Usage(10, 1)))
    budget = Budget(tokens=20_000)
    agent = Agent(
        model, capabilities=[budget, Budget(tokens=30_000), Middleware(model=[think_first])]
    )
    await agent.chat("Hi")
    assert await budget.used(agent.store) == 22


async def test_a_budget_with_a_store_of_its_own_reads_its_count_there(tmp_path):
    budget = Budget(tokens=100_000, store=f"sqlite:///{tmp_path}/budgets.db")
    agent = Agent(ScriptedModel("Hello there."), capabilities=[budget])
    await agent.conversation().chat("Hi", user="ann")
    assert await budget.used(agent.store, user="ann") > 0


@pytest.mark.parametrize("options", [{"max_output": 0}, {"per": "user", "tenant": str}])
def test_options_that_a_budget_could_not_apply_are_refused(options):
    with pytest.raises(ConfigurationError, match=r"max_output|tenant"):
        Budget(tokens=1_000, **options)
