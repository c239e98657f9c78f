import random
from functools import partial

import pytest
from yarl import URL

from retinue import ConfigurationError, Records
from retinue.core.stores import ConversationKey, MemoryStore
from retinue.payments import Allowance, Asset, PaymentRefused, Prices, SpendingPolicy, Terms
from retinue.payments.caps import CapReached, caps_of, total_of

TOKEN, PAYEE = "0x" + "aB" * 20, "0x" + "Cd" * 20
ASSET = Asset("eip155:1", TOKEN, "USD", 6)
ALLOWANCE = Allowance(ASSET, per_payment=10, per_day=10**30)
TERMS = Terms("eip155:1", TOKEN.lower(), 10, PAYEE.lower())


def test_an_empty_policy_pays_nothing():
    for policy in (SpendingPolicy(), SpendingPolicy([ALLOWANCE])):
        with pytest.raises(PaymentRefused):
            policy.admit(TERMS)


@pytest.mark.parametrize(
    ("host", "url", "allowed"),
    [
        ("API.example.com", "https://api.example.com/a", True),
        ("api.example.com", "http://api.example.com/a", False),
        ("http://api.example.com", "http://api.example.com/a", True),
        ("example.com", "https://example.com.other.example/", False),
        ("example.com", "https://example.com@other.example/", False),
        ("*.example.com", "https://a.b.example.com/", True),
        ("*.example.com", "https://badexample.com/", False),
        ("example.com:8443", "https://example.com/", False),
        ("example.com:443", "https://example.com/", True),
        ("example.com:443", "https://example.com:8443/", False),
        ("bücher.example", "https://xn--bcher-kva.example/", True),
        ("*", "https://example.com/", True),
        ("*", "http://example.com/", False),
        ("[::1]", "http://[::1]:80/", True),
    ],
)
def test_hosts(host, url, allowed):
    policy = SpendingPolicy([ALLOWANCE], [PAYEE], [host])
    if allowed:
        assert policy.admit(TERMS, URL(url)) is ALLOWANCE
    else:
        with pytest.raises(PaymentRefused, match="host"):
            policy.admit(TERMS, URL(url))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Allowance(ASSET, 1.0, 1),
        lambda: Allowance(ASSET, 1, True),
        lambda: Allowance(ASSET, 1, 1, approve_above=-1),
        lambda: Allowance("USDC", 1, 1),
        lambda: Asset("base", TOKEN),
        lambda: SpendingPolicy([ALLOWANCE, ALLOWANCE]),
        lambda: SpendingPolicy(payees=["bob"]),
        lambda: SpendingPolicy(hosts="example.com"),
        lambda: SpendingPolicy(hosts=["example.com/only/this"]),
    ],
)
def test_bad_settings(make):
    with pytest.raises(ConfigurationError):
        make()


def test_amounts_are_shown_exactly():
    assert ASSET.show(10**30 + 1) == f"{10**24}.000001 USD"
    assert ASSET.show(100_000_000) == "100 USD"
    assert Asset("eip155:1", TOKEN, "X").show(100) == "100 X"


@pytest.mark.parametrize("seed", range(5))
async def test_totals_agree_with_a_plain_sum(seed):
    _, cap = caps_of("p", ALLOWANCE, ConversationKey("a", "c"))
    chance, total = random.Random(seed), total_of(MemoryStore(), cap.key)
    spent, held = 0, {}
    for _ in range(300):
        id, amount = str(chance.randrange(12)), chance.randrange(10**29)
        if chance.random() < 0.4:
            is_spent = chance.random() < 0.2
            await total.settle(id, None if is_spent else 0)
            spent += held.pop(id, 0) * is_spent
        elif spent + sum({**held, id: amount}.values()) <= cap.limit:
            await total.hold(id, partial(cap.admit, amount))
            held[id] = amount
        else:
            with pytest.raises(CapReached):
                await total.hold(id, partial(cap.admit, amount))
        assert await total.used() == spent + sum(held.values())


async def test_a_total_that_was_stored_as_a_number_goes_on():
    store = MemoryStore()
    await Records(store, "payments/totals").put("key", 40)
    total = total_of(store, "key")
    await total.hold("a", lambda used: 100 - used)
    await total.settle("a", 2)
    assert await total.used() == 42


def test_the_roles_that_do_not_pay_are_not_read_letter_by_letter():
    address = "0x" + "11" * 20
    with pytest.raises(ConfigurationError, match="`free_for` is a list"):
        Prices(
            Asset("eip155:1", address, name="Coin"), address, "https://f.example", free_for="admin"
        )
