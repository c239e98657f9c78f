import asyncio

import pytest

from retinue import Agent, AuthenticationError, ConfigurationError, Context, tool
from retinue.evaluation import Contains, DataSetError, Match, SimulatedUser, evaluate, evaluate_sync
from retinue.testing import ScriptedModel, call


def echoes(*texts):
    return [{"input": text, "expected": text} for text in texts]


async def test_errors_count_as_failures():
    async def answer(request):
        text = request.messages[-1].text
        if text == "hang":
            await asyncio.Event().wait()
        return AuthenticationError("No key.") if text == "fail" else text

    async def judge(output):
        return 1 / (output != "break")

    agent = Agent(ScriptedModel(then=answer))
    report = await evaluate(agent, echoes("ok", "fail", "break", "hang"), [judge], timeout=1)
    assert (report.score, report.metrics, report.errors) == (0.25, {"judge": 0.25}, 3)
    assert [result.explanation[:20] for result in report.results] == [
        "",
        "AuthenticationError:",
        "judge: ZeroDivisionE",
        "It took more than 1 ",
    ]


async def test_a_case_with_nothing_to_compare():
    with pytest.raises(DataSetError, match="case 2: it has no expected"):
        await evaluate(str, [*echoes("a"), {"input": "b"}])
    assert (await evaluate(str, [*echoes("a"), {"input": "b"}], [Match])).score == 0.5


async def test_cases_are_concurrent_and_apart(sqlite_url, tmp_path):
    together = asyncio.Barrier(4)

    async def answer(request):
        await together.wait()
        text = request.messages[0].text
        return call("look", key=text) if len(request.messages) == 1 else text

    @tool(effect="read")
    def look(key: str, context: Context) -> str:
        return context.user.id

    cases = [
        {**case, "user": "ann", "tools": [{"name": "look", "arguments": {"key": case["input"]}}]}
        for case in echoes(*"abcd")
    ]
    agent = Agent(ScriptedModel(then=answer), tools=[look], store=sqlite_url)
    checks = [Match, lambda results, calls, case: results == ["ann"] and calls == case.tools]
    report = await evaluate(agent, cases, checks, repeats=2, concurrency=4)
    assert (report.score, len(report.results)) == (1, 8)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "ran", "told"),
    [
        ({}, {"look"}, "Done."),
        ({"allow": ["pa*"]}, {"look", "pay"}, "Real."),
        ({"stubs": {"pay": lambda cents: f"Paid {cents}"}}, {"look"}, "Paid 5"),
    ],
)
async def test_side_effects_do_not_happen_even_in_children(options, ran, told):
    happened = set()

    def made(name, **marks):
        def function(cents: int = 0) -> str:
            happened.add(name)
            return "Real."

        return tool(name=name, **marks)(function)

    tools = [
        made("look", effect="read"),
        made("ping", effect="read", send=True),
        made("put", effect="idempotent"),
        made("pay"),
    ]
    steps = [call("look"), call("ping"), call("put"), call("pay", cents=5)]
    last = lambda request: request.messages[-1].text  # noqa: E731
    child = Agent(ScriptedModel(steps, last), name="clerk", tools=tools)
    agent = Agent(ScriptedModel(call("clerk", task="Go"), last), children=[child])
    cases = [{"input": "Go", "expected": told, "tools": "clerk look ping put pay"}]
    assert (await evaluate(agent, cases, **options)).score == 1
    assert happened == ran


async def test_a_run_resumes(tmp_path):
    asked, stuck, file = [], asyncio.Event(), tmp_path / "progress"

    async def answer(text):
        asked.append(text)
        if asked.count(text) == 1 and text == "b":
            raise ConnectionError
        if asked.count(text) == 1 and text == "d":
            stuck.set()
            await asyncio.Event().wait()
        return text

    task = asyncio.create_task(evaluate(answer, echoes(*"abcde"), concurrency=1, resume=file))
    await stuck.wait()
    task.cancel()
    await asyncio.wait([task])
    file.write_bytes(file.read_bytes() + b'["half')
    for _ in range(2):
        assert (await evaluate(answer, echoes(*"abcde"), concurrency=1, resume=file)).score == 1
    assert "".join(asked) == "abcd" + "bde"
    assert (await evaluate(answer, [{"input": "a", "expected": "z"}], resume=file)).score == 0
    assert (await evaluate(answer, echoes("a"), [Contains("a")], resume=file)).score == 1
    assert (await evaluate(answer, echoes("a"), [Contains("z")], resume=file)).score == 0


async def test_another_file_is_not_taken_for_progress(tmp_path):
    (tmp_path / "mine").write_text("Precious")
    with pytest.raises(ConfigurationError, match="not the progress"):
        await evaluate(str, echoes("a"), resume=tmp_path / "mine")
    assert (tmp_path / "mine").read_text() == "Precious"


def test_several_turns_scripted_or_simulated():
    agent = Agent(ScriptedModel(then=lambda request: str(len(request.messages))))
    assert evaluate_sync(agent, [{"input": ["a", "b"], "expected": 3}], progress=True).score == 1

    player = ScriptedModel("Hi", "A17", "Thanks [END]")
    heard = [lambda transcript: [m.text for m in transcript] == ["Hi", "1", "A17", "3"]]
    assert (
        evaluate_sync(
            agent, [{"input": "Refund"}], heard, simulated_user=SimulatedUser(player)
        ).score
        == 1
    )
    assert "Your goal: Refund" in player.requests[0].system
    assert player.requests[1].messages[-1].text == "1"

    endless = SimulatedUser(ScriptedModel(then="More"), turns=3)
    assert (
        evaluate_sync(agent, [{"input": "Talk", "expected": 5}], simulated_user=endless).score == 1
    )


@pytest.mark.parametrize(
    "option", [{"stubs": {"pay": "Paid."}}, {"allow": ["pay"]}, {"output": int}]
)
async def test_a_function_is_not_run_with_options_that_only_an_agent_obeys(option):
    asked = []
    with pytest.raises(ConfigurationError, match="only to an agent"):
        await evaluate(asked.append, [{"input": "a", "expected": "b"}], **option)
    assert asked == []
