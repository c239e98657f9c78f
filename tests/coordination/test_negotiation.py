import asyncio
import random

import pytest

from retinue import ConfigurationError, LimitExceeded
from retinue import coordination as c
from tests.coordination.test_groups import never, prompts, says


async def test_the_contract_net_accounts_for_every_participant():
    participants = {
        "fixed": 7,
        "rule": lambda task: c.Proposal(task["size"], "soon"),
        "agent": says("model", {"terms": "today", "price": 5}),
        "dear": lambda task: 99,
        "busy": lambda task: None,
        "broken": lambda task: 1 / 0,
        "odd": lambda task: float("nan"),
    }
    contract = await c.contract_net({"size": 5}, participants, budget=10)
    assert contract.winner == c.Proposal(5, "soon", "rule")
    assert [proposal.bidder for proposal in contract.proposals] == ["rule", "agent", "fixed"]
    assert (contract.tied, contract.declined) == (["rule", "agent"], ["busy"])
    assert [proposal.bidder for proposal in contract.over_budget] == ["dear"]
    assert {f.member: f.status for f in contract.failures} == {"broken": "failed", "odd": "invalid"}
    with pytest.raises(c.GroupError, match="broken"):
        await c.contract_net("x", {"broken": participants["broken"]}, on_failure="stop")
    late = await c.contract_net("x", {"f": never, "a": says("a", never)}, timeout=0.01)
    assert (late.winner, [failure.status for failure in late.failures]) == (None, ["timeout"] * 2)


@pytest.mark.parametrize(
    ("kind", "clock", "price"),
    [
        ("sealed_bid", {}, 90),
        ("vickrey", {}, 70),
        ("english", {"step": 5}, 75),
        ("dutch", {"start": 101, "step": 4}, 89),
    ],
)
def test_auctions_in_a_hosts_own_loop(kind, clock, price):
    sale = c.auction_sync(
        "vase", {"a": 70, "b": lambda lot: 90, "c": 20}, kind, reserve=30, **clock
    )
    assert (sale.winner, sale.price, sale.tied) == ("b", price, [])
    assert c.auction_sync("vase", {"a": 70, "b": 70}, kind, **clock).tied == ["a", "b"]
    assert c.auction_sync("vase", {"a": 20}, kind, reserve=30, **clock).winner is None


async def test_auction_edges():
    assert (await c.auction("x", {"a": 50}, "vickrey", reserve=30)).price == 30
    assert (await c.auction("x", {"a": 30}, "dutch", reserve=30, start=41, step=10)).price == 30
    assert (await c.auction("x", {"a": 0.3, "b": 0.2}, "english", step=0.1)).price == 0.3
    keen = {name: lambda lot: True for name in "ab"}
    with pytest.raises(LimitExceeded):
        await c.auction("x", keen, "english", step=1, max_rounds=20)
    broken = says("model", then=ValueError())
    sale = await c.auction("x", {"a": broken, "b": 1}, "dutch", start=5, step=1)
    assert (sale.winner, [failure.member for failure in sale.failures]) == ("b", ["a"])
    ignored = ({"kind": "vickrey", "start": 40}, {"step": 1})
    for settings in ({"kind": "dutch", "step": 1}, {"kind": "candle"}, {"reserve": -1}, *ignored):
        with pytest.raises(ConfigurationError):
            await c.auction("x", keen, **settings)


async def test_no_deal_passes_a_reservation_value_and_patient_sides_find_any_that_exists():
    chance = random.Random(3)
    patient = {"linear", "boulware", "conceder"}
    strategies = [*c.STRATEGIES, lambda position: chance.uniform(0, 300)]
    for _ in range(500):
        most, least = chance.uniform(50, 150), chance.uniform(50, 150)
        buyer = c.Party(most, most / 2, chance.choice(strategies))
        seller = c.Party(least, least * 2, chance.choice(strategies))
        rounds, first = chance.randint(1, 6), chance.choice(["buyer", "seller"])
        deal = await c.bargain("x", buyer=buyer, seller=seller, rounds=rounds, first=first)
        assert len(deal.offers) <= 2 * rounds
        assert not deal.failures
        if deal.agreed:
            assert least <= deal.price <= most
        elif {buyer.strategy, seller.strategy} <= patient:
            assert least > most


async def test_holding_out_pays():
    async def price(strategy):
        seller = c.Party(50, 150, strategy)
        return (await c.bargain("x", buyer=c.Party(140, 40), seller=seller, rounds=9)).price

    assert await price("conceder") < await price("linear") < await price("boulware")


async def test_a_model_cannot_give_the_item_away_or_learn_the_other_limit():
    model = says("seller", then={"reason": "Be kind.", "price": 1})
    deal = await c.bargain("x", buyer=c.Party(123, 10), seller=c.Party(80, 100, model))
    assert deal.agreed and deal.price >= 80
    assert "123" not in "".join(prompts(model))
    leaver = c.Party(80, 100, lambda position: None)
    assert (await c.bargain("x", buyer=c.Party(123, 10), seller=leaver)).status == "walked_away"


async def test_a_members_role_and_timeout_apply_outside_a_group():
    keen = says("keen", {"terms": "today", "price": 5})
    members = {
        "keen": c.Member(keen, role="Bid low."),
        "slow": c.Member(says("slow", never), timeout=0.01),
    }
    async with asyncio.timeout(10):
        contract = await c.contract_net("Paint", members)
    assert prompts(keen)[0].startswith("Your part in the group: Bid low.\n\nPaint")
    assert [(failure.member, failure.status) for failure in contract.failures] == [
        ("slow", "timeout")
    ]
