"""Approvals and tools' questions reach the official client as questions, in both protocols."""

import os
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters, types
from mcp.client.oauth import BearerAuth

from retinue import Agent, Approval, Context, InputNeeded, ToolError, User, tool
from retinue.mcp import MCPToolkit, mcp_app
from retinue.quality import Redaction
from retinue.testing import ScriptedModel, call
from tests.mcp.support import serving
from tests.mcp.test_server import SERVE, SHOP, text

both = pytest.mark.parametrize("mode", ["auto", "legacy"])
SEAT = {
    "type": "object",
    "properties": {
        "seat": {"type": "string"},
        "bags": {"type": "array", "items": {"type": "integer"}},
        "mail": {"type": "string", "default": "ann@example.com"},
    },
    "required": ["seat"],
}


class Person:
    """Gives these answers in order: an action, or the content to accept with."""

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    async def __call__(self, context, params):
        self.asked.append(params)
        answer = self.answers.pop(0)
        if isinstance(answer, str):
            return types.ElicitResult(action=answer)
        return types.ElicitResult(action="accept", content=answer)


class Till:
    def __init__(self):
        self.paid = []

    @tool(approval=True)
    def pay(self, cents: int) -> dict[str, int]:
        self.paid.append(cents)
        return {"paid": cents}

    @tool
    def book(self, context: Context) -> str:
        if context.answer is None:
            raise InputNeeded("Which seat?", SEAT)
        self.paid.append(dict(context.answer))
        return "Booked."


@asynccontextmanager
async def asking(source, person, mode="auto", user=None, **options):
    signing = {"authenticate": lambda token: user} if user else {"token": "t", "approvals": True}
    async with (
        serving(mcp_app(source, **signing | options)) as address,
        Client(f"{address}/mcp", auth=BearerAuth("t"), mode=mode, elicitation_callback=person) as c,
    ):
        yield c


@both
async def test_an_approval_is_accepted_declined_or_left_open(mode, sqlite_url):
    till, person = Till(), Person("accept", "decline", "cancel", "accept", "accept")
    async with asking(Agent(tools=[till], store=sqlite_url), person, mode) as client:
        result = await client.call_tool("pay", {"cents": 1})
        assert (result.is_error, result.structured_content) == (False, {"paid": 1})
        assert await text(client, "pay", cents=2) == "Error: Denied by mcp."
        assert "has not run" in await text(client, "pay", cents=3)
        assert await text(client, "pay", cents=3) == '{"paid":3}'
        assert await text(client, "pay", cents=3) == '{"paid":3}'
    assert till.paid == [1, 3, 3] and not person.answers
    assert person.asked[0].message.startswith('Approval needed: Run pay with {"cents":1}?')


@both
async def test_a_task_goes_on_through_a_childs_approvals_and_a_question(mode):
    till, person = Till(), Person("accept", "decline", {"seat": "4A"})
    clerks = ScriptedModel([call("pay", cents=1), call("pay", cents=2)], call("book"), "Did it.")
    model = ScriptedModel(call("clerk", task="Go"), "All done.")
    agent = Agent(model, name="desk", children=[Agent(clerks, name="clerk", tools=[till])])
    async with asking(agent, person, mode) as client:
        assert await text(client, "desk", task="Go", thread="a") == "All done."
    assert till.paid == [1, {"seat": "4A", "mail": "ann@example.com"}]
    assert len(model.requests) == 2


@both
async def test_a_form_is_flat_and_redacted_and_a_bad_answer_loses_nothing(mode):
    till, person = Till(), Person({"seat": "4A", "bags": "many"}, {"seat": "4A", "bags": "[7]"})
    agent = Agent(tools=[till], capabilities=[Redaction(replies=True)])
    async with asking(agent, person, mode, User("ann")) as client:
        assert "does not fit" in await text(client, "book")
        assert await text(client, "book") == "Booked."
    (booked,) = till.paid
    assert booked["bags"] == [7]
    assert person.asked[0].message == "Which seat?" and "ann@" not in repr(person.asked)
    assert person.asked[0].requested_schema["properties"]["bags"]["type"] == "string"


@pytest.mark.parametrize(
    ("rule", "user", "options", "runs"),
    [
        (True, User("ann"), {}, False),
        (True, User("ann", ["approve"]), {}, True),
        (True, None, {"approvals": False}, False),
        (True, None, {"approvals": None}, False),
        (True, None, {"approvals": True}, True),
        (True, User("ann", ["approve"]), {"approvals": False}, False),
        (Approval(role="boss"), None, {}, False),
        (Approval(role="boss"), User("ann", ["approve"]), {}, False),
        (Approval(role="boss"), User("ann", ["boss"]), {}, True),
        (Approval(allow_requester=False), User("ann", ["approve"]), {}, False),
    ],
)
async def test_only_those_who_may_approve_are_asked(rule, user, options, runs):
    person, pay = Person("accept"), tool(lambda: "Paid.", name="pay", approval=rule)
    async with asking([pay], person, user=user, **options) as client:
        assert (await text(client, "pay") == "Paid.") == runs
    assert bool(person.asked) == runs


async def test_one_client_counts_as_one_approver():
    person, pay = (
        Person("accept"),
        tool(lambda: "Paid.", name="pay", approval=Approval(approvers=2)),
    )
    agent = Agent(tools=[pay])
    async with asking(agent, person) as client:
        for _ in range(2):
            assert "has not run" in await text(client, "pay")
    (item,) = await agent.conversation("mcp:mcp").pending()
    assert item.approved_by == ("mcp",)


@pytest.mark.parametrize(("name", "arguments"), [("pay", {"cents": 1}), ("desk", {"task": "Go"})])
async def test_another_server_takes_the_answer_and_only_once(name, arguments, sqlite_url):
    till, model = Till(), ScriptedModel(call("pay", cents=1), "Paid.")

    async def send(user, **more):
        agent = Agent(model, name="desk", tools=[till], store=sqlite_url)
        async with asking(agent, Person(), user=user) as client:
            return await client.session.call_tool(
                name, arguments, allow_input_required=True, **more
            )

    ann = User("ann", ["approve"])
    asked = await send(ann)
    yes = dict.fromkeys(asked.input_requests, types.ElicitResult(action="accept"))
    answer = {"input_responses": yes, "request_state": asked.request_state}
    for other in (User("bob", ["approve"]), User("ann")):
        assert (await send(other, **answer)).is_error and till.paid == []
    assert not (await send(ann, **answer)).is_error
    assert "no longer open" in (await send(ann, **answer)).content[0].text
    assert till.paid == [1]


@pytest.mark.parametrize(
    ("flags", "told"), [([], "Refunded 9000"), (["--no-client-approvals"], "not run")]
)
async def test_over_stdio(flags, told):
    server = StdioServerParameters(
        command=sys.executable, args=[*SERVE, SHOP, *flags], env=dict(os.environ)
    )
    async with Client(server, mode="legacy", elicitation_callback=Person("accept")) as client:
        assert told in await text(client, "refund", cents=9_000)


async def test_a_question_passes_through_to_the_user_of_another_retinue_agent():
    till = Till()
    async with serving(mcp_app([till], token="t")) as address:
        marks = {"*": {"effect": "write", "send": False}}
        remote = MCPToolkit(url=f"{address}/mcp", auth="t", overrides=marks)
        async with Agent(tools=[remote]) as agent:
            conversation = agent.conversation()
            (item,) = (await conversation.call("book")).pending
            reply = await conversation.approve(item.id, by="ann", arguments={"seat": "4A"})
    assert reply.text == "Booked." and len(till.paid) == 1


@both
async def test_only_an_approval_is_marked_as_one(mode):
    person = Person("accept", {"seat": "4A"})
    async with asking([Till()], person, mode) as client:
        await client.call_tool("pay", {"cents": 1})
        await client.call_tool("book", {})
    assert [asked.message.startswith("Approval needed") for asked in person.asked] == [True, False]


async def test_an_approval_that_passes_through_is_not_the_callers_to_give():
    till, asked = Till(), []
    async with serving(mcp_app([till], token="t", approvals=True)) as address:
        marks = {"*": {"effect": "write", "send": False}}
        options = {"url": f"{address}/mcp", "auth": "t", "overrides": marks}
        async with Agent(tools=[MCPToolkit(**options)]) as agent:
            ann = agent.conversation()
            (question,) = (await agent.conversation().call("book", user="ann")).pending
            (approval,) = (await ann.call("pay", {"cents": 1}, user="ann")).pending
            assert (question.for_user, approval.for_user) == ("ann", None)
            await ann.approve(approval.id, by="sam")
        async with Agent(tools=[MCPToolkit(**options, elicitation=asked.append)]) as agent:
            with pytest.raises(ToolError, match="Denied"):
                await agent.conversation().call("pay", {"cents": 2})
    assert till.paid == [1] and asked[0].is_approval
