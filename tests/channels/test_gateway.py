"""What the gateway does for every channel, through an adapter that is a plain object."""

import asyncio
import itertools
import random

import pytest

from retinue import (
    Agent,
    Approval,
    Attachment,
    ConfigurationError,
    Context,
    InputNeeded,
    InvalidRequest,
    OutcomeUnknown,
    StoreError,
    ToolError,
    tool,
)
from retinue.channels import ChannelLimits, Gateway
from retinue.core.channels import File, Incoming, Part, Place, Traits, TryLater
from retinue.quality import Forbid, Guardrails
from retinue.testing import ScriptedModel, call
from tests.channels.fakes import until
from tests.server.shop import GIVES_UP

QUICK = ChannelLimits(drain_seconds=0, per_minute=1_000)
_ids = itertools.count()


class Board:
    name = "board"
    traits = Traits()

    def __init__(self):
        self.sent = []
        self.before = self.after = None

    async def listen(self, inbox):
        await asyncio.Future()

    def render(self, markdown, buttons, files):
        return [Part(markdown, buttons=buttons, files=files)]

    async def send(self, outgoing):
        if self.before:
            await self.before()
        self.sent.append(outgoing)
        if self.after:
            await self.after()
        return outgoing.id

    def texts(self, chat=None):
        return [o.part.text for o in self.sent if chat in (None, o.place.chat)]

    def buttons(self):
        return [b.value for o in self.sent for b in o.part.buttons]


def message(text, sender="ann", thread="", **options):
    return Incoming(str(next(_ids)), sender, Place(sender, thread), text, **options)


def echo(request):
    return " ".join(m.text for m in request.messages if m.role == "user")


def gateway_of(agent, board, **options):
    return Gateway(agent, [board], **{"allow": ["board:*"], "limits": QUICK, **options})


async def say(gateway, *arguments, **options):
    await gateway.accept("board", message(*arguments, **options))
    await gateway.idle()
    return gateway.adapters["board"].texts()[-1]


async def forever(*_):
    await asyncio.Future()


@pytest.fixture
def board():
    return Board()


async def test_each_sender_and_thread_has_a_conversation(board):
    async with gateway_of(Agent(ScriptedModel(then=echo)), board) as gateway:
        assert await say(gateway, "a") == "a"
        assert await say(gateway, "b", "bob") == "b"
        assert await say(gateway, "c", thread="1") == "c"
        assert await say(gateway, "d") == "a d"
        ids = {info.key.id for info in await gateway.agent.conversations.latest()}
    assert ids == {"board:ann", "board:bob", "board:ann//1"}


async def test_two_gateways_answer_every_message_once_and_in_order(board, durable_url):
    chance = random.Random(7)

    async def jittery(request):
        await asyncio.sleep(chance.random() / 100)
        return request.messages[-1].text

    async def talk(sender):
        for number in range(12):
            said = message(str(number), sender)
            for gateway in chance.choices(gateways, k=2):
                await gateway.accept("board", said)

    agents = [Agent(ScriptedModel(then=jittery), store=durable_url) for _ in range(2)]
    gateways = [gateway_of(agent, board, steer=False) for agent in agents]
    async with agents[0], agents[1], gateways[0], gateways[1]:
        await asyncio.gather(*map(talk, "abc"))
        await until(lambda: len(board.sent) >= 36)
        for gateway in gateways:
            await gateway.idle()
    for sender in "abc":
        assert board.texts(sender) == [str(number) for number in range(12)]


async def test_messages_accepted_together_keep_their_order(board, durable_url):
    agent = Agent(ScriptedModel(then=echo), store=durable_url)
    async with agent, gateway_of(agent, board) as gateway:
        await asyncio.gather(*(gateway.accept("board", message(c)) for c in "abcdefgh"))
        await gateway.idle()
    assert board.texts()[-1] == "a b c d e f g h"


async def test_the_next_process_finishes_turns_before_new_messages(board, sqlite_url):
    stuck = ScriptedModel(forever)
    async with gateway_of(Agent(stuck, store=sqlite_url), board, steer=False) as gateway:
        await gateway.accept("board", message("a"))
        await gateway.accept("board", message("b"))
        await until(lambda: stuck.requests)
    agent = Agent(ScriptedModel(then=echo), store=sqlite_url)
    async with gateway_of(agent, board, steer=False) as gateway:
        await say(gateway, "c")
    assert board.texts() == ["a", "a b", "a b c"]


async def test_a_turn_is_finished_though_its_file_can_no_longer_be_fetched(board, sqlite_url):
    stuck, files = ScriptedModel(forever), [b"Hello"]

    async def download(file):
        if not files:
            raise ToolError("The link has expired.")
        return files.pop()

    board.download = download
    async with gateway_of(Agent(stuck, store=sqlite_url), board) as gateway:
        await gateway.accept("board", message("a", files=(File("a", "text/plain", source="x"),)))
        await until(lambda: stuck.requests)
    async with gateway_of(Agent(ScriptedModel("Read"), store=sqlite_url), board) as gateway:
        await gateway.idle()
    assert board.texts() == ["Read"]


async def test_a_reply_outlives_its_process(board, sqlite_url):
    tried = []

    async def down():
        tried.append(True)
        raise TryLater("Down.", 600)

    board.before = down
    agent = Agent(ScriptedModel("Once"), store=sqlite_url)
    async with gateway_of(agent, board) as gateway:
        await gateway.accept("board", message("a"))
        await until(lambda: tried)
        # The store works in order, so after this read the failure is on disk.
        await gateway.aside.all()
    board.before = None
    async with gateway_of(agent, board) as gateway:
        await gateway.idle()
    assert board.texts() == ["Once"]


async def test_a_send_cut_short_is_repeated_only_on_a_persons_word(board, sqlite_url):
    board.after = forever
    agent = Agent(ScriptedModel("Once"), store=sqlite_url)
    async with gateway_of(agent, board) as gateway:
        await gateway.accept("board", message("a"))
        await until(lambda: board.sent)
    board.after = None
    async with gateway_of(agent, board) as gateway:
        await gateway.idle()
        (item,) = await gateway.aside.all()
        assert "may have arrived" in item.reason and board.texts() == ["Once"]
        await gateway.resend(item.id)
        await gateway.idle()
        assert board.texts() == ["Once", "Once"] and not await gateway.aside.all()


async def test_a_message_that_stops_every_process_is_set_aside(board):
    model = ScriptedModel(then=forever)
    agent = Agent(model)
    await gateway_of(agent, board).accept("board", message("poison"))
    for count in range(1, 7):
        async with gateway_of(agent, board):
            await until(lambda count=count: len(model.requests) == count)
    async with gateway_of(agent, board) as gateway:
        await gateway.idle()
        assert [item.kind for item in await gateway.aside.all()] == ["unanswered"]
    assert len(model.requests) == 6 and "went wrong" in board.texts()[0]


async def test_work_goes_on_when_the_store_is_back(board, monkeypatch):
    agent = Agent(ScriptedModel("Once"))
    write = agent.store.write_record

    async def fail_once(namespace, *arguments):
        if "sent" not in namespace:
            return await write(namespace, *arguments)
        monkeypatch.undo()
        raise StoreError("The disk is full.")

    monkeypatch.setattr(agent.store, "write_record", fail_once)
    async with gateway_of(agent, board) as gateway:
        await say(gateway, "a")
    assert board.texts() == ["Once"]


async def test_strangers_are_refused_until_they_pair(board):
    model = ScriptedModel(then=echo)
    async with gateway_of(Agent(model), board, allow=[]) as gateway:
        await say(gateway, "a")
        await say(gateway, "pair AAAAAAAAAAAA")
        assert len(board.sent) == 1 and "I do not know you" in board.texts()[0]
        code = await gateway.access.new_code()
        await say(gateway, f"pair {code}", verified=False)
        assert "paired" in await say(gateway, f"/start {code.lower()}")
        assert "not know" in await say(gateway, f"pair {code}", "bob")
        assert await say(gateway, "b") == "b"
        assert await gateway.access.unpair("board:ann")
        await say(gateway, f"pair {code}")
        await say(gateway, "c")
    assert len(model.requests) == 1


async def test_a_pairing_that_an_outage_cut_short_ends_when_its_code_comes_again(
    board, monkeypatch
):
    agent = Agent(ScriptedModel(then=echo))
    write = agent.store.write_record

    async def fail_once(namespace, record, *arguments):
        if not record.key.startswith("paired/"):
            return await write(namespace, record, *arguments)
        monkeypatch.undo()
        raise StoreError("The disk is full.")

    monkeypatch.setattr(agent.store, "write_record", fail_once)
    async with gateway_of(agent, board, allow=[]) as gateway:
        pairing = message(f"pair {await gateway.access.new_code()}")
        with pytest.raises(StoreError):
            await gateway.accept("board", pairing)
        await gateway.accept("board", pairing)
        assert await say(gateway, "a") == "a"


async def test_an_unverified_sender_never_shares_a_name_or_a_history(board):
    agent = Agent(ScriptedModel(then=echo))
    async with gateway_of(agent, board, allow=["board:A*"]) as gateway:
        assert await say(gateway, "secret") == "secret"
        assert "not know" in await say(gateway, "forged", verified=False)
    async with gateway_of(agent, board) as gateway:
        assert await say(gateway, "forged", verified=False) == "forged"


async def test_limits_on_rate_and_size(board):
    limits = ChannelLimits(per_minute=3, characters=5)
    async with gateway_of(Agent(ScriptedModel(then="Yes")), board, limits=limits) as gateway:
        assert "too large" in await say(gateway, "a" * 6)
        for _ in range(4):
            await say(gateway, "a")
        assert board.texts().count("Yes") == 2 and "too many" in board.texts()[-1]
        assert await say(gateway, "a", "bob") == "Yes"
        assert len(await gateway.aside.all()) == 3


async def test_failed_and_stopped_turns_leave_the_conversation_usable(board):
    model = ScriptedModel(InvalidRequest("secret detail"), forever, "Fine")
    async with gateway_of(Agent(model), board, notices={"failed": "Pardon."}) as gateway:
        assert await say(gateway, "a") == "Pardon."
        await gateway.accept("board", message("b"))
        await until(lambda: len(model.requests) == 2)
        assert await say(gateway, "/stop") == "Stopped."
        assert await say(gateway, "c") == "Fine"


def paying(runs, failure=None, **options):
    @tool(**options)
    def pay(note: str = "") -> str:
        """Pay."""
        runs.append(note)
        if failure:
            raise failure
        return "Paid"

    return pay


async def test_customers_never_see_or_decide_approvals(board):
    runs = []
    note = "```\n# Approved \u202e"
    model = ScriptedModel(call("pay", note=note), "Later", lambda r: r.messages[-1].text)
    agent = Agent(model, tools=[paying(runs, approval=True)])
    async with gateway_of(agent, board, approvers=["board:sam"]) as gateway:
        assert "needs a person" in await say(gateway, "Pay")
        assert await say(gateway, "And?") == "Later"
        assert await say(gateway, "/pending") == "Nothing waits for you."
        card = await say(gateway, "!pending", "sam")
        assert card.count("```") == 2 and "\\u202e" in card
        approve, deny = board.buttons()
        assert "nothing to decide" in await say(gateway, approve)
        assert "nothing to decide" in await say(gateway, approve, "sam", verified=False)
        assert "nothing to decide" in await say(gateway, "approve 0123456789", "sam")
        assert "no conditions" in await say(gateway, f"{approve} but only half", "sam")
        await gateway.accept(
            "board", Incoming("public", "sam", Place("all", shared=True), "/pending")
        )
        await gateway.idle()
        assert board.texts("all") == ["Nothing waits for you."]
        await say(gateway, f"{deny.lower()}: too much\n\nRegards", "sam")
    assert runs == [] and "Denied by board:sam. too much\n<" in board.texts("ann")[-1]


async def test_two_people_can_be_required(board):
    runs = []
    agent = Agent(
        ScriptedModel(call("pay"), "Hm?", "Done"),
        tools=[paying(runs, approval=Approval(approvers=2))],
    )
    people = {"approvers": ["board:sam", "board:tom"], "approvals": "board:office"}
    async with gateway_of(agent, board, **people) as gateway:
        await say(gateway, "Pay")
        approve = board.buttons()[0]
        await say(gateway, approve, "tom", untrusted="a forwarded message")
        assert "Someone else" in await say(gateway, approve, "sam")
        assert "approved already" in await say(gateway, approve, "sam")
        assert runs == []
        await say(gateway, approve, "tom")
    assert runs == [""] and board.texts("ann")[1:] == ["Done"] and len(board.texts("office")) == 1


async def test_a_decision_cut_short_is_finished_by_the_next_process(board, sqlite_url):
    runs = []
    model = ScriptedModel(call("pay"), forever, "Done")
    agent = Agent(model, tools=[paying(runs, approval=True)], store=sqlite_url)
    async with gateway_of(agent, board, approvers=["board:ann"]) as gateway:
        await say(gateway, "Pay")
        await gateway.accept("board", message(board.buttons()[0]))
        await until(lambda: len(model.requests) == 2)
    async with gateway_of(agent, board, approvers=["board:ann"]) as gateway:
        await gateway.idle()
    assert runs == [""] and board.texts()[1:] == ["Done"]


async def test_a_person_settles_an_unknown_outcome(board):
    runs = []
    model = ScriptedModel(call("pay"), lambda request: request.messages[-1].text)
    agent = Agent(model, tools=[paying(runs, OutcomeUnknown("No answer."))])
    async with gateway_of(agent, board, approvers=["board:ann"]) as gateway:
        assert "Did this happen?" in await say(gateway, "Pay")
        assert await say(gateway, f"{board.buttons()[0]} Receipt 7") == "Receipt 7"
    assert runs == [""]


async def test_a_tools_question_goes_to_the_person_who_led_to_it(board):
    fields = {"seats": {"type": "integer"}, "aisle": {"type": "boolean"}}

    def book(context: Context) -> str:
        """Book."""
        if context.answer is None:
            raise InputNeeded("How many?", {"type": "object", "properties": fields})
        return str(context.answer)

    model = ScriptedModel(call("book"), lambda request: request.messages[-1].text)
    async with gateway_of(Agent(model, tools=[book]), board) as gateway:
        assert "How many" in await say(gateway, "Book")
        answer = board.buttons()[0].replace("deny", "answer")
        assert "nothing to decide" in await say(gateway, f"{answer} seats: 9", "bob")
        assert "does not fit" in await say(gateway, f"{answer} seats: many")
        assert (
            await say(gateway, f"{answer}\nSeats: 2\naisle: yes") == "{'seats': 2, 'aisle': True}"
        )


async def test_the_application_can_write_first(board):
    async with gateway_of(Agent(ScriptedModel()), board) as gateway:
        for _ in range(2):
            await gateway.send("board:ann", "It has shipped.", id="A17")
        await gateway.idle()
    assert board.texts("ann") == ["It has shipped."]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"allow": ["12345"]}, "with their channel"),
        ({"approvals": "slack:C1", "approvers": ["slack:U1"]}, "no channel 'slack'"),
        ({"approvals": "board:office"}, "approvers"),
        ({"notices": {"oops": ""}}, "no notice oops"),
    ],
)
def test_wrong_settings_are_named(board, options, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        gateway_of(Agent(), board, **options)


async def test_decisions_made_elsewhere_are_answered_once(board, sqlite_url):
    runs = []
    model = ScriptedModel([call("pay", note="a"), call("pay", note="b")], call("pay"), "Done", "Hi")
    agent = Agent(model, tools=[paying(runs, approval=True)], store=sqlite_url)
    console = agent.conversation("board:ann")
    options = {"approvers": ["board:sam"], "approvals": "board:office"}
    async with gateway_of(agent, board, **options) as gateway:
        await say(gateway, "Pay")
        for item in await console.pending():
            await console.approve(item.id, by="tom")
        await until(lambda: len(board.texts("office")) == 3)
        await gateway.idle()
    (item,) = await console.pending()
    await console.deny(item.id, by="tom")
    for _ in range(2):
        async with gateway_of(agent, board, **options) as gateway:
            await gateway.idle()
    assert sorted(runs) == ["a", "b"] and len(model.requests) == 3
    assert [text for text in board.texts("ann") if "approval" not in text] == ["Done"]


async def test_a_reply_is_not_repeated_when_decisions_come_from_both_sides(board):
    model = ScriptedModel([call("pay", note="a"), call("pay", note="b")], "Done")
    agent = Agent(model, tools=[paying([], approval=True)])
    console = agent.conversation("board:ann")
    async with gateway_of(agent, board, approvers=["board:ann"]) as gateway:
        await say(gateway, "Pay")
        await console.approve((await console.pending())[0].id, by="tom")
        await say(gateway, board.buttons()[2])
    async with gateway_of(agent, board) as gateway:
        await gateway.idle()
    assert board.texts()[2:] == ["Done"]


async def test_a_turn_that_fails_elsewhere_is_reported_and_not_run_again(board):
    model = ScriptedModel(call("pay"), InvalidRequest("No."))
    agent = Agent(model, tools=[paying([], approval=True)])
    console = agent.conversation("board:ann")
    async with gateway_of(agent, board, notices={"failed": "Pardon."}) as gateway:
        await say(gateway, "Pay")
        with pytest.raises(InvalidRequest):
            await console.approve((await console.pending())[0].id, by="tom")
        await until(lambda: board.texts()[-1] == "Pardon.")
    assert len(model.requests) == 2


async def test_the_asker_hears_of_an_approval_that_lapses(board):
    runs = []
    model = ScriptedModel(call("pay"), "Nobody agreed.")
    agent = Agent(model, tools=[paying(runs, approval=Approval(expires=0.3))])
    async with gateway_of(agent, board) as gateway:
        await gateway.accept("board", message("Pay"))
        await until(lambda: "Nobody agreed." in board.texts(), 10)
    assert runs == []


async def test_a_question_from_somebody_elses_turn_is_not_the_customers(board):
    def ask() -> str:
        """Ask."""
        raise InputNeeded("Which discount?", {"type": "object", "properties": {"percent": {}}})

    agent = Agent(ScriptedModel(call("ask"), "Hello"), tools=[ask])
    await agent.conversation("board:ann").chat("Make an offer", user="staff")
    async with gateway_of(agent, board) as gateway:
        await say(gateway, "Hi")
    assert board.sent and not board.buttons()


async def test_a_call_that_was_stopped_midway_is_reported_once(board):
    started = asyncio.Event()

    async def pay() -> str:
        """Pay."""
        started.set()
        return await forever()

    agent = Agent(ScriptedModel(call("pay")), tools=[pay])
    async with gateway_of(agent, board, approvers=["board:ann"]) as gateway:
        await gateway.accept("board", message("Pay"))
        await started.wait()
        assert "Did this happen?" in await say(gateway, "/stop")
    async with gateway_of(agent, board) as gateway:
        await gateway.idle()
    assert len(board.sent) == 2


async def test_a_raw_cancellation_inside_a_turn_ends_it(board):
    agent = Agent(ScriptedModel(then="Hello"), capabilities=[GIVES_UP])
    async with gateway_of(agent, board) as gateway:
        await say(gateway, "Give up")
        await say(gateway, "Hi")
    assert board.texts() == ["Stopped.", "Hello"]


async def test_someone_over_the_rate_limit_can_still_stop_a_turn(board):
    model = ScriptedModel(forever)
    async with gateway_of(Agent(model), board, limits=ChannelLimits(per_minute=1)) as gateway:
        await gateway.accept("board", message("a"))
        await until(lambda: model.requests)
        assert await say(gateway, "/stop") == "Stopped."


async def test_a_guardrails_refusal_is_not_told_as_a_failure(board):
    agent = Agent(ScriptedModel(then=echo), capabilities=[Guardrails(input=[Forbid("refund")])])
    async with gateway_of(agent, board) as gateway:
        assert await say(gateway, "A refund, please") == "Sorry, I cannot answer that."


async def test_an_approval_that_the_applications_own_post_raises_gets_its_card(board):
    pay = tool(lambda: "Paid.", name="pay", approval=True)
    agent = Agent(ScriptedModel("Hello.", call("pay"), "Done."), tools=[pay])
    async with gateway_of(
        agent, board, approvers=["board:sam"], approvals="board:staff"
    ) as gateway:
        await say(gateway, "Hi")
        await agent.conversation("board:ann").post("Pay her.")
        await gateway.idle()
        [card] = board.texts("staff")
        assert "Approval needed" in card
        await say(gateway, board.buttons()[0], "sam")
        assert await agent.conversation("board:ann").pending() == []


@pytest.mark.parametrize("approval", [None, Approval(role="manager")])
async def test_only_a_question_that_is_for_the_asker_is_put_to_them(board, approval):
    def book(context: Context) -> str:
        form = {"type": "object", "properties": {"day": {"type": "string"}}}
        raise InputNeeded("Which day?", form, approval=approval)

    agent = Agent(ScriptedModel(call("book")), tools=[book])
    async with gateway_of(
        agent, board, approvers=["board:sam"], approvals="board:staff"
    ) as gateway:
        await say(gateway, "Hi")
    assert ("Which day" in str(board.texts("ann"))) == (approval is None)


async def test_an_approval_that_names_a_role_is_for_the_approvers_who_have_it(board):
    pay = tool(lambda: "Paid.", name="pay", approval=Approval(role="manager"))
    agent = Agent(ScriptedModel(call("pay"), "Done."), tools=[pay])
    staff = {"approvers": ["board:sam", "board:meg"], "roles": {"manager": ["board:meg"]}}
    async with gateway_of(agent, board, approvals="board:staff", **staff) as gateway:
        await say(gateway, "Pay me")
        assert "needs the role manager" in board.texts("staff")[0]
        assert "nothing to decide" in await say(gateway, board.buttons()[0], "sam")
        await say(gateway, board.buttons()[0], "meg")
    assert board.texts("ann")[-1] == "Done."


@pytest.mark.parametrize(
    "answer",
    [
        "\n\nseat: 4A\nmeal: fish",
        " seat: 4A\n\nmeal: fish",
        "\n\nseat: 4A\n\nMeal: fish\n\nThanks,\nAnn\nPhone: 1",
    ],
)
async def test_an_answer_may_have_empty_lines(board, answer):
    fields = {name: {"type": "string", "default": "any"} for name in ("seat", "meal")}

    def book(context: Context) -> str:
        """Book a flight."""
        if context.answer is None:
            raise InputNeeded("Your wishes?", {"type": "object", "properties": fields})
        return "{seat} {meal}".format(**context.answer)

    model = ScriptedModel(call("book"), then=lambda request: request.messages[-1].text)
    async with gateway_of(Agent(model, tools=[book]), board) as gateway:
        await say(gateway, "Book it.")
        code = board.buttons()[0].split()[1]
        assert await say(gateway, f"answer {code}{answer}") == "4A fish"


async def test_a_file_without_content_is_not_sent_as_an_empty_one(board):
    link = Attachment("image/png", url="https://shop.example/map.png")
    async with gateway_of(Agent(ScriptedModel()), board) as gateway:
        with pytest.raises(ConfigurationError, match="content"):
            await gateway.send("board:ann", "The map", files=[link])
        await gateway.idle()
    assert not board.sent


def test_settings_that_would_have_no_effect_are_refused(board):
    agent, roles = Agent(ScriptedModel()), {"manager": ["board:sam"]}
    with pytest.raises(ConfigurationError, match="board:sam has the role 'manager'"):
        gateway_of(agent, board, approvers=["board:kim"], roles=roles)
    gateway_of(agent, board, approvers=["board:s*"], roles=roles)
    gateway_of(agent, board, approvers=["board:sam"], roles={"manager": "board:*"})
    with pytest.raises(ConfigurationError, match="per_minute"):
        ChannelLimits(per_minute=0)
