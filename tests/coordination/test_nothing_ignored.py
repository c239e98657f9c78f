"""What a group, a negotiation or a batch is given is applied or refused."""

from dataclasses import make_dataclass

import pytest

from retinue import Attachment, ConfigurationError
from retinue import coordination as c
from tests.coordination.test_groups import prompts, says


def gives(value):
    async def function(_):
        return value

    return function


async def test_a_step_awaits_its_functions():
    paid = []

    def pay(cents: int) -> None:
        paid.append(cents)

    writer = says("writer", "Written.")
    steps = [
        c.Step("large", pay, when=gives(False), arguments=lambda _: {"cents": 900}),
        c.Step("small", pay, when=gives(True), arguments=gives({"cents": 5})),
        c.Step("letter", writer, task=gives("Write a receipt.")),
    ]
    await c.Workflow(steps).chat("Go")
    assert paid == [5]
    assert prompts(writer) == ["Write a receipt."]


async def test_a_blackboard_awaits_its_conditions():
    members = [says(name, then={"entries": []}) for name in "abc"]
    lead = says("lead", "Over.")
    await c.Blackboard(members, when={"b": gives(False)}, until=gives(False), lead=lead).chat("Go")
    assert [len(prompts(member)) for member in members] == [1, 0, 1]


async def test_a_contract_net_awaits_its_score():
    async def dearest(proposal):
        return proposal.price

    assert (await c.contract_net("Go", {"a": 1, "b": 2}, score=dearest)).winner.bidder == "b"


@pytest.mark.parametrize(
    ("until", "said", "answer"),
    [
        ("DONE", "It is UNDONE", "Next."),
        ("DONE", "Ready. **DONE**", "Ready."),
        ("DONE!", "Ready. DONE!", "Ready."),
        ("Agreed.", "Ready. Agreed.", "Ready."),
        ("<end>", "Ready<end>", "Ready"),
        ("完成", "报告完成", "报告"),
    ],
)
async def test_a_round_robin_ends_on_the_whole_word(until, said, answer):
    team = c.Team([says("a", said), says("b", "Next.")], "round_robin", rounds=1, until=until)
    assert (await team.chat("Go")).text == answer


async def test_a_misspelt_option_of_ask_is_refused():
    member = says("a", "Yes.")

    async def flow(meeting):
        return (await meeting.ask("work", member, "Go", require=True)).text

    with pytest.raises(ConfigurationError, match="no option require"):
        await c.Group([member], flow).chat("Go")


async def test_two_negotiations_cannot_share_a_stage():
    async def flow(meeting):
        for item in ("pin", "grand piano"):
            sale = await c.auction(item, {"ann": lambda lot: len(lot.item)}, meeting=meeting)
        return str(sale.price)

    with pytest.raises(ConfigurationError, match="its own `stage`"):
        await c.Group([says("a")], flow).chat("Go")


async def test_a_council_decides_nothing_without_the_holder_of_a_veto():
    ranking = {"reason": "Clear.", "choice": ["Answer 1", "Answer 2"]}
    members = [says("a", "Yes.", ranking), c.Member(says("b", "No.", then="Hm."), veto=True)]
    chair = says("chair", "Undecided.")
    council = c.Council(members, chair=chair)
    await council.chat("Go")
    assert (await council.report()).details["tally"]["status"] == "no_quorum"
    assert "preferred no answer" in prompts(chair)[0]


async def test_a_batch_does_not_send_the_description_of_a_file_in_its_place():
    file, reader = Attachment.from_bytes(b"%PDF-", "application/pdf"), says("a", then="Read.")
    claim = make_dataclass("Claim", ["scan"])(file)
    report = await c.run_batch(reader, [file, claim, {"scans": [file]}, "Hi"], name="b")
    assert prompts(reader) == ["Hi"]
    assert ["attachment" in failure.error for failure in report.failures] == [True] * 3
