"""What an evaluation is given is applied or refused."""

import pytest

from retinue import Agent, ConfigurationError, Context, Hit, make_role, tool
from retinue.coordination import Pipeline, Run, workflow
from retinue.evaluation import (
    DataSetError,
    Faithfulness,
    Recall,
    evaluate,
    load_beir,
    load_cases,
    save_cases,
)
from retinue.testing import ScriptedModel, call

CASES = [{"input": "Go", "expected": "new"}]


@tool(effect="read")
def whoami(context: Context) -> str:
    return f"{context.user.id} {' '.join(context.user.roles)}".strip()


def repeats_the_result():
    return ScriptedModel(call("whoami"), lambda request: request.messages[-1].text)


@pytest.mark.parametrize(
    "build",
    [
        lambda model, word: Pipeline([Agent(model, name="a", instructions=word)]),
        lambda model, word: Agent(model, children=[Agent(name="a", instructions=word)]),
        lambda model, word: Agent(model, roles=[make_role("Clerk", goal=word)]),
    ],
)
async def test_progress_is_not_reused_after_a_change_below_the_agent(tmp_path, build):
    async def score(word, answer):
        agent = build(ScriptedModel(then=answer), word)
        return (await evaluate(agent, CASES, resume=tmp_path / "progress")).score

    assert [await score("a", "old"), await score("a", "new"), await score("b", "new")] == [0, 0, 1]


@pytest.mark.parametrize("option", [{"stubs": {"who_am_i": "Sam"}}, {"allow": ["pay*"]}])
async def test_a_name_that_fits_no_tool_is_refused(option):
    with pytest.raises(ConfigurationError, match="no tool"):
        await evaluate(Agent(ScriptedModel(then="new"), tools=[whoami]), CASES, **option)


async def test_a_stub_may_name_a_tool_of_a_child_or_of_a_workflow():
    @workflow
    async def asks(run: Run, text: str) -> str:
        return await run.call(whoami)

    parent = Agent(ScriptedModel("new"), children=[Agent(name="a", tools=[whoami])])
    for agent in (asks, parent):
        assert (await evaluate(agent, CASES, stubs={"whoami": "new"})).score == 1


@pytest.mark.parametrize(("k", "passages", "rank"), [(1_000, 1, 150), (100, 3, 90)])
async def test_a_retriever_is_searched_as_deep_as_its_evaluators_look(k, passages, rank):
    class Index:
        async def search(self, query, k):
            return [Hit(str(n // passages), "Text.", 1) for n in range(min(k, 500))]

    report = await evaluate(Index(), [{"input": "Go", "relevant": [rank]}], [Recall(k)])
    assert report.score == 1


@pytest.mark.parametrize(
    ("cell", "caller"), [("sam", "sam"), ('"{""id"": ""sam"", ""roles"": [""boss""]}"', "sam boss")]
)
async def test_a_table_gives_the_caller_in_any_letter_case(tmp_path, cell, caller):
    (tmp_path / "a.csv").write_text(f"Input,Expected,User\nGo,{caller},{cell}\n")
    agent = Agent(repeats_the_result(), tools=[whoami])
    assert (await evaluate(agent, tmp_path / "a.csv")).score == 1


async def test_the_context_column_has_any_letter_case():
    judge = ScriptedModel({"claims": []})
    await evaluate(str, [{"Input": "Go", "Context": "Tea is hot."}], [Faithfulness(judge)])
    assert "Tea is hot." in judge.requests[0].messages[-1].text


def test_a_row_is_refused_if_a_part_of_it_would_be_left_out():
    picture = {"type": "image_url", "image_url": {"url": "https://example.com/cat.png"}}
    content = [{"type": "text", "text": "What is this?"}, picture]
    with pytest.raises(DataSetError, match="attachment"):
        load_cases([{"messages": [{"role": "user", "content": content}]}])
    with pytest.raises(DataSetError, match="not role"):
        load_cases([{"input": "Go", "user": {"id": "sam", "role": "boss"}}])


def test_saving_cases_does_not_replace_a_table_by_jsonl(tmp_path):
    (table := tmp_path / "a.csv").write_text("input,expected\nGo,new\n")
    with pytest.raises(ConfigurationError, match="JSONL"):
        save_cases(load_cases(table), table)
    assert load_cases(table)[0].expected == "new"


def test_a_split_that_a_folder_lacks_is_not_replaced_by_another(tmp_path):
    (tmp_path / "qrels.tsv").write_text("query-id\tcorpus-id\tscore\nq\td\t1\n")
    (tmp_path / "queries.jsonl").write_text('{"_id": "q", "text": "Tea?"}')
    assert len(load_beir(tmp_path)) == 1
    with pytest.raises(ConfigurationError, match=r"dev\.tsv"):
        load_beir(tmp_path, "dev")
