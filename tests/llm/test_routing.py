import asyncio
import time
from types import SimpleNamespace

import pytest

from retinue import (
    Agent,
    Attachment,
    ConfigurationError,
    Discard,
    Message,
    ModelProfile,
    ModelRequest,
    ModelResponse,
    Price,
    Retry,
    TextDelta,
    ToolCall,
    Usage,
    errors,
)
from retinue._support.runtime import in_thread
from retinue.llm import (
    LLM,
    ByCapability,
    Cached,
    Cheapest,
    CircuitBreaker,
    ConcurrencyCap,
    Fallback,
    Fastest,
    RateLimit,
    RoundRobin,
    Variants,
)
from retinue.testing import ScriptedModel
from tests.llm.wire import answer, stream_of

DOWN = errors.ProviderUnavailable("Down")


class Stub:
    def __init__(self, name, error=None, work=None, **profile):
        self.profile = ModelProfile(name, **profile)
        self.error, self.work, self.calls = error, work, 0

    async def complete(self, request, sink=None):
        self.calls += 1
        if self.work:
            await self.work()
        if self.error:
            raise self.error
        return ModelResponse(Message("assistant", self.profile.name), Usage(50, 50))


async def ask(model, prompt="Go", **settings):
    return (await LLM(model, retry=Retry(0)).complete(prompt, **settings)).text


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now
    for module in ("llm.routing.routers", "_support.resilience", "llm.cache"):
        monkeypatch.setattr(f"retinue.{module}.time", clock)
    return clock


async def test_fallback_across_protocols_in_the_middle_of_a_stream(server):
    server.script = [stream_of("gemini", answer("gemini", "Half")[1][:1]), "", "Whole"]
    model = Fallback(*map(server.model, ["gemini", "cohere_v2", "anthropic_messages"]))
    events = []
    reply = await Agent(model).chat("Go", sink=events.append)
    shown = [getattr(e, "text", None) for e in events if isinstance(e, TextDelta | Discard)]
    assert shown == ["Half", None, None, "Whole"]
    assert reply.usage.model == "anthropic:claude-sonnet-5-5"


async def test_which_error_a_router_raises():
    refused, long = errors.AuthenticationError("Key"), errors.ContextOverflow("Long")
    with pytest.raises(errors.ContextOverflow, match=r"Key \| Long"):
        await ask(Fallback(Stub("a", refused), Stub("b", long)))
    with pytest.raises(errors.ContentFiltered):
        await ask(Fallback(Stub("a", errors.ContentFiltered("No")), Stub("b")))


async def test_round_robin():
    model = RoundRobin(Stub("a"), Stub("b", DOWN), Stub("c"))
    assert [await ask(model) for _ in range(4)] == ["a", "c", "c", "a"]


async def test_cheapest_depends_on_the_request():
    model = Cheapest(
        Stub("unknown"),
        Stub("reads", price=Price(1, 50)),
        Stub("writes", price=Price(5, 5)),
        Stub("small", price=Price(0, 0), context_tokens=100),
    )
    answers = [await ask(model, "word " * words) for words in (1, 200, 100_000)]
    assert answers == ["small", "writes", "reads"]


async def test_fastest_measures_each_and_measures_again(clock):
    def taking(seconds):
        async def work():
            clock.now += seconds

        return work

    model = Fastest(Stub("slow", work=taking(3)), Stub("quick", work=taking(1)), remeasure=100)
    assert [await ask(model) for _ in range(4)] == ["slow", "quick", "quick", "quick"]
    clock.now += 96
    assert [await ask(model) for _ in range(2)] == ["slow", "quick"]


async def test_by_capability():
    model = ByCapability((Stub("text"), []), (Stub("eyes"), ["image", "tools"]))
    image, sound = (Attachment.from_bytes(b"x", kind) for kind in ("image/png", "audio/wav"))
    assert [await ask(model), await ask(model, attachments=[image])] == ["text", "eyes"]
    with pytest.raises(errors.InvalidRequest, match="audio"):
        await ask(model, attachments=[sound])


async def test_variants():
    variants = Variants(high=Stub("high"), medium=Stub("medium"), mini=Stub("mini"))
    tasks = ["Translate: cat", "Where is my order?", "Debug this deadlock"]
    assert [await ask(variants, task) for task in tasks] == ["mini", "medium", "high"]
    assert await ask(variants, [Message("user", "Thanks"), Message.data("x", "Debug")]) == "mini"
    assert await ask(variants["high"], "Hi") == "high"
    assert await ask(Variants(high=Stub("high"), mini=Stub("mini", DOWN)), "Hi") == "high"


async def test_a_circuit_opens_tries_once_and_closes(clock):
    flaky = Stub("flaky", DOWN)
    model = Fallback(CircuitBreaker(flaky, failures=2, rest=30), Stub("spare"))
    for now, calls in ((0, 2), (31, 3)):
        clock.now = now
        assert {await ask(model) for _ in range(5)} == {"spare"} and flaky.calls == calls
    clock.now, flaky.error = 62, None
    assert [await ask(model), await ask(model)] == ["flaky", "flaky"]


@pytest.mark.parametrize("limit", [{"requests": 2}, {"tokens": 200}])
async def test_a_rate_limit_holds_in_every_span(limit):
    model = RateLimit(Stub("m"), per=0.05, **limit)
    start = time.monotonic()
    for _ in range(7):
        await ask(model)
    assert time.monotonic() - start >= 0.15


async def test_the_cap_holds_across_loops_and_cancellations():
    running, most = [], []

    async def work():
        running.append(1)
        most.append(len(running))
        try:
            await asyncio.sleep(0.002)
        finally:
            running.pop()

    model = ConcurrencyCap(Stub("m", work=work), 2)
    doomed = [asyncio.create_task(ask(model)) for _ in range(6)]
    await asyncio.sleep(0)
    for task in doomed:
        task.cancel()
    elsewhere = [in_thread(lambda: asyncio.run(ask(model))) for _ in range(5)]
    assert await asyncio.gather(*elsewhere, *[ask(model) for _ in range(9)]) == ["m"] * 14
    assert max(most) == 2


@pytest.mark.parametrize(
    "make",
    [
        Fallback,
        Variants,
        lambda: RateLimit(Stub("m")),
        lambda: ConcurrencyCap(Stub("m"), 0),
        lambda: ByCapability((Stub("m"), ["smell"])),
        lambda: Variants(mini=Stub("m"), tier="huge"),
        lambda: Cached(Stub("m"), scope="all"),
    ],
)
def test_wrong_settings(make):
    with pytest.raises(errors.ConfigurationError):
        make()


async def test_one_users_answer_never_reaches_another():
    model = Stub("m")
    agent = Agent(Cached(model))
    for user, calls in (("ann", 1), ("ann", 1), ("bob", 2), (None, 3), (None, 4)):
        await agent.conversation().chat("My balance?", user=user)
        assert model.calls == calls
    events = []
    reply = await agent.conversation().chat("My balance?", user="ann", sink=events.append)
    assert (reply.usage.cost, reply.usage.total_tokens) == (0, 0) and TextDelta("m") in events


async def test_the_cache_expires_and_is_bounded(clock):
    model = Stub("m")
    cached = Cached(model, ttl=10, max_entries=2, scope="everyone")
    for prompt in "abacab":
        await ask(cached, prompt, user=str(model.calls))
    assert (model.calls, cached.hits) == (4, 2)
    clock.now = 11
    await ask(cached, "b")
    assert model.calls == 5


async def test_a_semantic_hit_needs_the_same_user_and_context():
    async def embed(texts, query):
        return [[9, 1] if "price" in text else [1, 9] for text in texts]

    model = Stub("m")
    cached = Cached(model, embedder=SimpleNamespace(embed=embed))
    for prompt, settings, calls in (
        ("The price?", {"user": "ann"}, 1),
        ("What price is it?", {"user": "ann"}, 1),
        ("The colour?", {"user": "ann"}, 2),
        ("What price is it?", {"user": "bob"}, 3),
        ("What price is it?", {"user": "ann", "system": "Other rules"}, 4),
    ):
        await ask(cached, prompt, **settings)
        assert model.calls == calls


async def test_calls_of_tools_are_never_cached():
    async def complete(request, sink):
        return ModelResponse(Message("assistant", "Paying", (ToolCall("a", "pay"),)))

    cached = Cached(SimpleNamespace(profile=ModelProfile("m"), complete=complete))
    for _ in range(2):
        await cached.complete(ModelRequest([Message("user", "Pay")]))
    assert cached.hits == 0


@pytest.mark.parametrize("options", [{"similarity": 0.8}, {"similarity": 90, "embedder": object()}])
def test_a_similarity_that_could_never_apply_is_refused(options):
    with pytest.raises(ConfigurationError, match="similarity"):
        Cached(ScriptedModel(), **options)


async def test_regenerating_passes_the_cache_and_replaces_its_answer():
    agent = Agent(Cached(ScriptedModel("First.", "Second."), scope="everyone"))
    conversation = agent.conversation()
    await conversation.chat("Hi")
    assert (await conversation.regenerate()).text == "Second."
    assert (await agent.chat("Hi")).text == "Second."


async def test_a_regeneration_that_is_resumed_passes_the_cache_too():
    model = ScriptedModel("First.", errors.InvalidRequest("No."), "Second.")
    conversation = Agent(Cached(model)).conversation()
    await conversation.chat("Hi")
    with pytest.raises(errors.InvalidRequest):
        await conversation.regenerate()
    assert (await conversation.resume()).text == "Second."
