import re
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path
from uuid import UUID

import pytest

from retinue import Agent, Approval, ConfigurationError, Tool, ToolError, User, tool
from retinue.quality import Policy, allow, ask, deny
from retinue.testing import ScriptedModel, call


def plain(name, **options):
    schema = {"type": "object", "properties": {"to": {}, "cents": {}}}
    return Tool(name=name, parameters=schema, function=lambda **_: "ran", **options)


TOOLS = [
    plain("look", effect="read"),
    plain("note"),
    plain("mail", send=True),
    plain("wipe", effect="destructive"),
    plain("refund", approval=True),
]


async def outcome(policy, name, arguments=None, tools=TOOLS, **options):
    conversation = Agent(tools=tools, capabilities=[policy]).conversation()
    try:
        reply = await conversation.call(name, arguments, **options)
    except ToolError:
        return "deny"
    return "ask" if reply.pending else "allow"


@pytest.mark.parametrize(
    ("level", "asked"),
    [
        ("manual", "look note mail wipe refund"),
        ("cautious", "note mail wipe refund"),
        ("supervised", "mail wipe refund"),
        (None, "wipe refund"),
        ("full", ""),
    ],
)
async def test_autonomy_levels(level, asked):
    async def later(call):
        return level

    for given in (level, lambda call: level, later):
        policy = Policy(autonomy=given)
        assert [t.name for t in TOOLS if await outcome(policy, t.name) == "ask"] == asked.split()


async def test_the_first_rule_that_fits_decides():
    policy = Policy(allow("note", role="staff"), ask("no*", user="ann"), deny(effect="write"))
    assert await outcome(policy, "note", user=User("bob", ("staff",))) == "allow"
    assert await outcome(policy, "note", user="ann") == "ask"
    assert await outcome(policy, "note", user="an") == "deny"
    assert await outcome(policy, "note") == "deny"
    assert await outcome(policy, "look") == "allow"


@pytest.mark.parametrize(
    ("to", "expected"),
    [
        ("a@shop.test", "allow"),
        (["a@shop.test", "b@shop.test"], "allow"),
        (["a@shop.test", "x@other.test"], "deny"),
        ("a@shop.test.other.test", "deny"),
        ("x@other.test,a@shop.test", "deny"),
        ([], "deny"),
        (None, "deny"),
    ],
)
async def test_allowing_by_argument_needs_every_item_to_match_in_full(to, expected):
    policy = Policy(allow("mail", arguments={"to": re.compile(r"\w+@shop\.test")}), default="deny")
    assert await outcome(policy, "mail", {"to": to}) == expected


async def test_denying_by_argument_needs_one_item():
    class Box(Enum):
        BOSS = "boss"

    @tool
    def post(to: Box) -> str:
        return "ran"

    policy = Policy(deny(arguments={"to": {"boss", "press"}}))
    assert await outcome(policy, "mail", {"to": ["ann", "press"]}) == "deny"
    assert await outcome(policy, "mail", {"to": "ann"}) == "allow"
    assert await outcome(policy, "post", {"to": "boss"}, [post]) == "deny"


async def test_a_policy_that_errors_denies():
    policy = Policy(ask("note", when=lambda cents: cents > 5))
    assert await outcome(policy, "note", {"cents": 1}) == "allow"
    assert await outcome(policy, "note", {"cents": 9}) == "ask"
    assert await outcome(policy, "note", {"cents": "nine"}) == "deny"
    assert await outcome(Policy(autonomy=lambda call: "typo"), "look") == "deny"


async def test_a_rule_can_name_its_approvers():
    policy = Policy(ask("note", reason="Two, please.", approval=Approval(approvers=2)))
    reply = await Agent(tools=TOOLS, capabilities=[policy]).conversation().call("note")
    assert (reply.pending[0].approvers, reply.pending[0].reason) == (2, "Two, please.")


@pytest.mark.parametrize(
    ("above", "below", "name", "expected"),
    [
        (Policy(deny("note")), Policy(allow("note")), "note", "Denied"),
        (Policy(), Policy(deny("note")), "note", "Denied"),
        (Policy(), Policy(autonomy="full"), "refund", "ask"),
        (Policy(autonomy="manual"), Policy(allow()), "look", "ask"),
        (Policy(allow("look"), default="deny"), Policy(), "look", "ran"),
    ],
)
async def test_children_can_only_narrow(above, below, name, expected):
    model = ScriptedModel(call(name), lambda request: request.messages[-1].text)
    child = Agent(model, name="child", tools=TOOLS, capabilities=[below])
    lead = ScriptedModel(call("child", task="Go"), lambda request: request.messages[-1].text)
    reply = await Agent(lead, children=[child], capabilities=[above]).chat("Go")
    if expected == "ask":
        assert [(item.tool, item.path) for item in reply.pending] == [(name, ("child",))]
    else:
        assert expected in reply.text


@pytest.mark.parametrize(
    "make",
    [
        lambda: deny(efect="write"),
        lambda: deny(effect="writes"),
        lambda: deny(TOOLS[0]),
        lambda: allow(waive="everything"),
        lambda: Policy(autonomy="total"),
        lambda: Policy([deny("x")]),
    ],
)
def test_mistakes_fail_at_once(make):
    with pytest.raises(ConfigurationError):
        make()


def test_an_autonomy_level_that_could_never_apply_is_refused():
    with pytest.raises(ConfigurationError, match="Give one"):
        Policy(default="deny", autonomy="full")


def archive(
    path: Path | None = None,
    id: UUID | None = None,
    day: date | None = None,
    fee: Decimal | None = None,
) -> str:
    """Archive a file."""
    return "Archived."


@pytest.mark.parametrize(
    ("name", "denied", "other"),
    [
        ("path", "/books", "/pens"),
        ("id", str(UUID(int=1)), str(UUID(int=2))),
        ("day", "2026-01-01", "2026-01-02"),
        ("fee", "1.5", "2.5"),
    ],
)
@pytest.mark.parametrize("form", [str, lambda text: {text}, re.compile])
async def test_a_rule_matches_a_typed_argument_as_it_is_written(name, denied, other, form):
    policy = Policy(deny("archive", arguments={name: form(denied)}))
    desk = Agent(tools=[archive], capabilities=[policy]).conversation()
    assert (await desk.call("archive", {name: other})).text == "Archived."
    with pytest.raises(ToolError, match="Denied by policy"):
        await desk.call("archive", {name: denied})


def test_a_rule_that_could_never_match_is_refused():
    with pytest.raises(ConfigurationError, match="archive has no argument 'paht'"):
        Agent(tools=[archive], capabilities=[Policy(deny("archive", arguments={"paht": "/"}))])
    with pytest.raises(ConfigurationError, match="when="):
        deny("archive", arguments={"fee": lambda fee: fee > 5})
    # These may be about a tool of a sub-agent or a server.
    for names in (["arch*"], ["archive", "mail"], []):
        Agent(tools=[archive], capabilities=[Policy(deny(*names, arguments={"to": "x"}))])
