import asyncio
import sqlite3
from contextlib import closing

import pytest

from retinue import (
    Agent,
    AuthenticationError,
    ConfigurationError,
    Handoff,
    Hit,
    KnowledgeSource,
    Limits,
    Notes,
    RetinueError,
    Summarise,
    Tool,
    User,
    tool,
)
from retinue.coordination import Pipeline, Router
from retinue.intelligence import Consolidate, ContextGraph, GoalPlanner, TwoPhase
from retinue.quality import Redaction
from retinue.testing import ScriptedModel, call

GRAPH = ContextGraph(precedents=2)


@tool(approval=True)
def refund(cents: int) -> str:
    """Refund."""
    return "Refunded."


def shown(model):
    return "\n".join(message.text for message in model.requests[-1].messages)


async def test_a_turn_that_waits_makes_one_trace(durable_url):
    class Rules:
        async def search(self, query, k=10):
            return [Hit("rules.md", "Torn books are refunded.")]

    model = ScriptedModel(call("refund", cents=5), "It is refunded.")
    options = {"tools": [refund], "knowledge": Rules(), "store": durable_url}
    async with Agent(model, capabilities=[GRAPH], **options) as agent:
        conversation = agent.conversation("c")
        first = await conversation.chat("My book is torn", user="ann", message_id="m")
        assert (await GRAPH.traces(conversation))[0].outcome == "waiting"
        second = await conversation.approve(first.pending[0].id, by="sam")
        await conversation.chat("My book is torn", user="ann", message_id="m")
        await conversation.resume()
        [trace] = await GRAPH.traces(conversation)
        assert (trace.outcome, trace.knowledge, trace.user) == ("done", ["rules.md"], "ann")
        assert trace.tokens == first.usage.total_tokens + second.usage.total_tokens > 0
        why = await GRAPH.why(conversation, "refund")
    for part in ("My book is torn", "rules.md", 'refund({"cents":5})', "sam chose to approve"):
        assert part in why


async def test_failed_and_cancelled_turns_are_traced():
    started = asyncio.Event()

    async def hang():
        started.set()
        await asyncio.Event().wait()

    model = ScriptedModel(AuthenticationError("No."), call("hang"))
    conversation = Agent(model, tools=[hang], capabilities=[GRAPH]).conversation()
    with pytest.raises(RetinueError):
        await conversation.chat("One")
    running = asyncio.create_task(conversation.chat("Two"))
    await started.wait()
    running.cancel()
    await asyncio.wait([running])
    traces = await GRAPH.traces(conversation)
    assert [(t.input, t.outcome) for t in traces] == [("One", "failed"), ("Two", "cancelled")]
    assert traces[0].error == "AuthenticationError"


async def test_a_planned_step_has_its_reason():
    tools = [Tool(name="boil", function=lambda: None, adds=["hot"])]
    agent = Agent(tools=tools, capabilities=[GoalPlanner({"hot"}), GRAPH])
    await agent.chat("Go")
    assert "It adds hot" in await GRAPH.why(agent.own_conversation, "boil")


async def test_precedents_are_good_similar_the_users_own_and_erasable():
    model = ScriptedModel("GOOD", "BAD", "TAINTED", then="OK.")
    agent = Agent(model, capabilities=[GRAPH])
    for name, score, source in [("good", 1, ""), ("bad", -1, ""), ("tainted", 1, "a web page")]:
        await agent.conversation(name).chat("Torn book", user="ann", untrusted=source)
        await GRAPH.feedback(agent.conversation(name), score, by="ann")
    assert len(await GRAPH.similar(agent, "torn", user="ann")) == 3
    assert await GRAPH.similar(agent, "torn", user="bob") == []
    for text, user in [("A torn book", "bob"), ("A torn book", None), ("Hours?", "ann")]:
        await agent.conversation().chat(text, user=user)
        assert "GOOD" not in shown(model)
    await agent.conversation("new").chat("A torn book", user="ann")
    assert [word in shown(model) for word in ("GOOD", "BAD", "TAINTED")] == [True, False, False]
    assert (await GRAPH.traces(agent.conversation("new")))[0].precedents == [("good", 1)]
    await agent.conversation("good").delete()
    await agent.conversation().chat("A torn book", user="ann")
    assert "GOOD" not in shown(model)
    with pytest.raises(ConfigurationError, match="no traced turn"):
        await GRAPH.feedback(agent.conversation("good"), 1, by="ann")


async def test_tool_traffic_is_trimmed_before_anything_is_summarised():
    def respond(request):
        if request.system.startswith("Summarise"):
            return "SUMMARY"
        return call("read") if request.messages[-1].text.startswith("Read") else "OK."

    model = ScriptedModel(then=respond)
    tools = [Tool(name="read", function=lambda: "x" * 1_900, effect="read")]
    limits = Limits(context_tokens=4_000)
    agent = Agent(model, tools=tools, capabilities=[TwoPhase(keep=1)], limits=limits)
    for number in range(8):
        await agent.chat(f"Read {number}")
    assert [word in shown(model) for word in ("Read 0", "trimmed", "SUMMARY")] == [
        True,
        True,
        False,
    ]
    for _ in range(6):
        await agent.chat("word " * 500)
    assert "SUMMARY" in shown(model)


async def test_consolidation_revises_one_users_notes():
    model = ScriptedModel("Noted.", {"add": ["Lives in Oslo."]}, "Hi.", {})
    agent = Agent(model, capabilities=[Consolidate()])
    await agent.conversation().chat("I live in Oslo", user="ann")
    await agent.conversation().chat("Where do I live?", user="bob")
    assert "Oslo" not in str(model.requests[2:])
    notes = Notes.of(agent.store, agent.name, "ann")
    [old] = await notes.all()
    model = ScriptedModel("Noted.", {"add": ["Lives in Rome."], "remove": [old.id]}, then="Hi.")
    await agent.copy(model).chat("I moved to Rome", user="ann")
    assert "Oslo" in model.requests[0].messages[0].text
    assert (await agent.copy(model).chat("Hello", user="ann")).text == "Hi."
    assert [note.text for note in await notes.all()] == ["Lives in Rome."]


@pytest.mark.parametrize("other", ["bob", None])
async def test_precedents_and_notes_do_not_reach_others_in_a_shared_conversation(other):
    model = ScriptedModel("PRECEDENT", then="OK.")
    notes = Consolidate(model=ScriptedModel({"add": ["Tore a book: NOTE"]}, then={}))
    agent = Agent(model, capabilities=[GRAPH, notes])
    await agent.conversation("own").chat("Torn book", user="ann")
    await GRAPH.feedback(agent.conversation("own"), 1, by="ann")
    room = agent.conversation("room")
    for user, visible in [("ann", True), (other, False), ("ann", other is None)]:
        await room.chat("A torn book", user=user)
        assert [word in shown(model) for word in ("PRECEDENT", "NOTE")] == [visible, visible]


@pytest.mark.parametrize(
    "above",
    [
        lambda child, **o: Agent(
            ScriptedModel(call("lender", task="Lend."), "OK."), children=[child], **o
        ),
        lambda child, **o: Pipeline([Router([child], lambda text: "lender")], **o),
        lambda child, **o: Agent(
            ScriptedModel(call("transfer_to_lender")), children=[Handoff(child)], **o
        ),
    ],
)
async def test_why_finds_the_call_of_a_sub_agent(above):
    tools = [Tool(name="grant", function=lambda: "Granted.")]
    child = Agent(
        ScriptedModel(call("grant"), "OK."), name="lender", tools=tools, capabilities=[GRAPH]
    )
    conversation = above(child, capabilities=[GRAPH]).conversation()
    reply = await conversation.chat("A loan, please", user="ann")
    assert "grant({}) gave: Granted." in await GRAPH.why(conversation, "grant")
    assert (await GRAPH.why(conversation, "refund")).startswith("Nothing")
    assert [trace.tokens for trace in await GRAPH.traces(conversation)] == [
        reply.usage.total_tokens
    ]


async def test_a_deleted_conversation_leaves_nothing_in_the_store(tmp_path, sqlite_url):
    child = Agent(name="clerk", capabilities=[GRAPH])
    model = ScriptedModel(call("clerk", task="Zebedee's book"), then="Sorry, Zebedee.")
    async with Agent(model, children=[child], capabilities=[GRAPH], store=sqlite_url) as agent:
        conversation = agent.conversation("Zebedee-1")
        await conversation.chat("Zebedee has a torn book", user="Zebedee")
        await GRAPH.feedback(conversation, 1, by="Zebedee")
        with closing(sqlite3.connect(tmp_path / "store.db")) as db:
            assert db.execute("SELECT count(*) FROM records").fetchone() > (0,)
            await conversation.delete()
            for table in ("records", "conversations"):
                assert db.execute(f"SELECT * FROM {table}").fetchall() == []


@pytest.mark.parametrize(
    "make",
    [Agent, lambda model, **o: Router([Agent(name="a")], lambda text: "a", model=model, **o)],
)
async def test_a_precedent_is_shown_until_its_conversation_is_deleted(make):
    model = ScriptedModel("PRECEDENT", then="OK.")
    agent = make(model, capabilities=[GRAPH])
    old, new = agent.conversation("old"), agent.conversation("new")
    await old.chat("Torn book", user="ann")
    await GRAPH.feedback(old, 1, by="ann")
    for text in ("A torn book", "Hours?"):
        await new.chat(text, user="ann")
        assert shown(model).count("PRECEDENT") == 1
    assert (await GRAPH.traces(new))[0].precedents == [("old", 1)]
    await old.delete()
    await new.chat("And on Sundays?", user="ann")
    assert "PRECEDENT" not in shown(model)


async def test_traces_are_redacted():
    tools = [
        Tool(
            name="mail",
            function=lambda to: f"Sent to {to}.",
            parameters={"type": "object", "properties": {"to": {}}},
        )
    ]
    model = ScriptedModel(call("mail", to="bob@example.org"), "I wrote to bob@example.org.")
    agent = Agent(model, tools=tools, capabilities=[GRAPH, Redaction(journal=True)])
    await agent.chat("Write to bob@example.org")
    [trace] = await GRAPH.traces(agent.own_conversation)
    assert "bob@" not in str(trace) and not trace.calls[0].failed


async def test_a_dry_run_leaves_no_trace_and_no_note():
    notes = Consolidate(model=ScriptedModel(then={"add": ["Reads."]}))
    agent = Agent(ScriptedModel(then="OK."), capabilities=[GRAPH, notes])
    for runner, count in ((agent.dry_run(), 0), (agent, 1)):
        await runner.conversation("c").chat("A torn book", user="ann")
        assert len(await GRAPH.similar(agent, "torn", user="ann")) == count
        assert len(await Notes.of(agent.store, agent.name, "ann").all()) == count


@pytest.mark.parametrize(
    "above",
    [
        lambda cook: Agent(
            ScriptedModel(call("transfer_to_cook")), name="top", children=[Handoff(cook)]
        ),
        lambda cook: Router([cook], lambda text: "cook", name="top"),
        lambda cook: Pipeline(
            [Agent(ScriptedModel("OK."), name="a")],
            name="top",
            capabilities=cook.options["capabilities"],
        ),
    ],
)
async def test_consolidation_runs_once_wherever_its_agent_stands(above):
    notes = ScriptedModel({"add": ["Is vegetarian."]})
    top = above(Agent(ScriptedModel("OK."), name="cook", capabilities=[Consolidate(model=notes)]))
    await top.chat("I eat no meat.", user="ann")
    assert [note.text for note in await Notes.of(top.store, "top", "ann").all()] == [
        "Is vegetarian."
    ]
    assert ["user: I eat no meat." in str(request) for request in notes.requests] == [True]


async def test_two_tenants_users_with_one_id_keep_their_own_traces():
    graph = ContextGraph()
    agent = Agent(ScriptedModel(then="Hi"), capabilities=[graph])
    users = [User("ann", tenant="acme"), User("ann", tenant="globex"), User("ann")]
    for number, user in enumerate(users):
        await agent.conversation(str(number)).chat("Where is my parcel?", user=user)
    for number, user in enumerate(users):
        [trace] = await graph.similar(agent, "parcel", user=user)
        assert trace.conversation == str(number)


async def test_a_trace_redacts_decisions_and_the_names_of_documents():
    @tool(approval=True)
    def mail(to: str) -> None:
        """Send mail."""

    agent = Agent(
        ScriptedModel(call("mail", to="a"), call("mail", to="b"), "Sent."),
        tools=[mail],
        knowledge=[KnowledgeSource("ann@example.org", text="Mail the report today.")],
        capabilities=[GRAPH, Redaction(replies=True)],
    )
    conversation = agent.conversation("c")
    reply = await conversation.chat("Mail the report")
    reply = await conversation.deny(reply.pending[0].id, by="sam", reason="Use bob@example.org")
    await conversation.approve(reply.pending[0].id, by="sam", arguments={"to": "cy@example.org"})
    [trace] = await GRAPH.traces(conversation)
    assert trace.knowledge and [a.decision.verdict for a in trace.approvals] == ["deny", "approve"]
    assert "@example" not in str(trace)


def test_a_second_compactor_is_refused():
    with pytest.raises(ConfigurationError, match="both TwoPhase and Summarise"):
        Agent(ScriptedModel(), capabilities=[TwoPhase(), Summarise()])
