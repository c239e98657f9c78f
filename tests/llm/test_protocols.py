"""What must hold on every protocol."""

import asyncio
import json
import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from pydantic import BaseModel, Field

from retinue import (
    Agent,
    Attachment,
    Collaborators,
    Discard,
    LLMConfiguration,
    Message,
    ModelRequest,
    Retry,
    TextDelta,
    Tool,
    ToolCall,
    errors,
    tool,
)
from retinue.core.tools import as_tool
from retinue.llm import LLM
from tests.llm.vendor_types import check_request
from tests.llm.wire import (
    FRAMES,
    KEY,
    MODELS,
    PROTOCOLS,
    AnyProvider,
    answer,
    frame,
    signature,
    stream_of,
)
from tests.support.provider import Raw

QUICK = Retry(retries=1, delay=0.001)
SIGNING = ["openai_responses", "anthropic_messages", "gemini", "bedrock_converse"]
IMAGE = Attachment.from_bytes(b"\x89PNG", "image/png")
PDF = Attachment.from_bytes(b"%PDF", "application/pdf", name="a (1).pdf")
SOUND = Attachment.from_bytes(b"RIFF", "audio/wav")
NOTES = Attachment.from_bytes(b"some notes", "text/plain", name="notes.txt")

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


@tool(effect="read", name="weather.now")
def weather(city: str, days: int = 1) -> str:
    """The weather in a city."""
    return f"Sun in {city}"


class Day(BaseModel):
    degrees: int = Field(ge=-90)


class Forecast(BaseModel):
    days: list[Day]


def call_weather(*cities):
    def step(request):
        (name,) = {word for word in json.dumps(request).split('"') if "weather_now" in word}
        return [(name, {"city": city}) for city in cities]

    return step


@each_protocol
@pytest.mark.parametrize("streamed", [False, True])
async def test_a_turn_with_parallel_calls_and_structured_output(server, protocol, streamed):
    text = '{"days": [{"degrees": 17}]}'
    server.script = [call_weather("Oslo", "東京\u2028"), text]
    events = []
    agent = Agent(server.model(protocol, reasoning="low"), instructions="Hi.", tools=[weather])
    reply = await agent.chat("Go", output=Forecast, sink=events.append if streamed else None)
    assert reply.output.days == [Day(degrees=17)]
    usage = reply.usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (26, 14, 20)
    assert usage.cost > 0
    assert [e.text for e in events if isinstance(e, TextDelta)] == [text] * streamed
    sent = json.dumps(server.requests[1], ensure_ascii=False)
    assert 0 < sent.index("Sun in Oslo") < sent.index("Sun in 東京\u2028")
    assert "degrees" in json.dumps(server.requests[0])
    assert (signature(protocol, 1) in sent) == (protocol in SIGNING)
    server.check_requests()


async def test_one_stored_conversation_moves_through_every_protocol(server, durable_url):
    for round_, protocol in enumerate(PROTOCOLS * 2):
        server.script = [call_weather(f"City {round_}", "Oslo"), f"Answer {round_}"]
        agent = Agent(server.model(protocol), name="a", tools=[weather], store=durable_url)
        attachments = [IMAGE, PDF, SOUND, NOTES] if round_ == 0 else []
        sink = [].append if round_ % 2 else None
        reply = await agent.conversation("c").chat("Go", attachments=attachments, sink=sink)
        assert reply.text == f"Answer {round_}"
        sent = json.dumps(server.requests[-1])
        assert all(f"Sun in City {n}" in sent and f"Answer {n}" in sent for n in range(round_))
        for number, other in enumerate(PROTOCOLS[:round_]):
            is_own = other == protocol and protocol in SIGNING
            assert (signature(other, 2 * number + 1) in sent) == is_own
    server.check_requests()


AWKWARD = [
    Message("assistant", "Welcome."),
    Message("system", "Be kind."),
    Message("user", " "),
    Message("user", "", attachments=(IMAGE, PDF, SOUND, NOTES)),
    Message("assistant", ""),
    Message("assistant", "\n", (ToolCall("a.b|" + "x" * 70, "gone/tool"), ToolCall("b", "other"))),
    Message("tool", "", call_id="b", is_error=True),
    Message("tool", "", call_id="a.b|" + "x" * 70, attachments=(IMAGE, PDF, SOUND)),
    Message.data("state", "n: 1"),
    Message("user", "And now?"),
]


@each_protocol
@pytest.mark.parametrize("choice", ["auto", "none", "required", "weather.now", None])
@pytest.mark.parametrize("reasoning", [None, "none", "high", 3000])
def test_awkward_requests_fit_the_vendors_types(protocol, choice, reasoning):
    model = LLMConfiguration(*MODELS[protocol], api_key=KEY, protocol=protocol, reasoning=reasoning)
    request = ModelRequest(
        AWKWARD,
        "Rules.",
        [as_tool(weather).declaration] if choice else [],
        choice or "auto",
        Forecast.model_json_schema(),
        temperature=0.5,
        conversation="key",
    )
    check_request(protocol, model.client.preview(request))


@pytest.mark.parametrize("protocol", SIGNING)
async def test_stale_reasoning_goes_and_rewritten_calls_are_obeyed(server, protocol):
    server.script = [[("f", {"a": "secret"})]]
    model = server.model(protocol)
    message = (await LLM(model).complete("Go")).message
    rewritten = Message("assistant", "", (ToolCall("new", "f", '{"a":1}'),), native=message.native)
    declared = [Tool(name="f", description="", parameters={}, function=print).declaration]
    for said, stale in ((rewritten, False), (rewritten.in_new_epoch(), True)):
        history = [Message("user", "Go"), said, Message("tool", "1", call_id="new")]
        body = model.client.preview(ModelRequest(history, tools=declared))
        check_request(protocol, body)
        assert "secret" not in json.dumps(body)
        assert (signature(protocol, 1) in json.dumps(body)) == (not stale or protocol == "gemini")


@each_protocol
async def test_each_request_extends_the_one_before(server, protocol):
    server.script = [call_weather("Oslo"), "One.", call_weather("Rome"), "Two."]
    agent = Agent(server.model(protocol), instructions="Hi.", tools=[weather])
    await agent.chat("Go")
    await agent.chat("Again")
    histories = []
    for request in server.requests:
        turns = json.dumps(request.get("messages") or request.get("contents") or request["input"])
        turns = turns.replace(', "cache_control": {"type": "ephemeral"}', "")
        histories.append(turns.replace(', {"cachePoint": {"type": "default"}}', "")[:-1])
    assert all(histories[n + 1].startswith(histories[n]) for n in range(3))


@each_protocol
async def test_half_a_stream_is_discarded_and_unknown_events_are_passed_over(server, protocol):
    _, events = answer(protocol, "Hello")
    ending = 2 if protocol in ("anthropic_messages", "bedrock_converse") else 1
    novel = {"type": "novel", "delta": [1], "index": "x"}
    novel = {"novel": novel} if protocol == "bedrock_converse" else novel
    server.script = [stream_of(protocol, events[:-ending]), stream_of(protocol, [novel, *events])]
    seen = []
    response = await LLM(server.model(protocol), retry=QUICK).complete("Go", sink=seen.append)
    assert response.text == "Hello"
    assert [type(e) for e in seen if isinstance(e, TextDelta | Discard)] == [
        TextDelta,
        Discard,
        TextDelta,
    ]


@each_protocol
async def test_an_error_inside_a_stream(server, protocol):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
    server.default = stream_of("any", [overloaded])
    if protocol == "bedrock_converse":
        thrown = frame("serviceUnavailableException", {"message": "Busy"}, "exception")
        server.default = Raw(thrown, content_type=FRAMES)
    with pytest.raises(errors.ProviderUnavailable, match="Busy"):
        await LLM(server.model(protocol), retry=QUICK).complete("Go", sink=[].append)


@each_protocol
@pytest.mark.parametrize("streamed", [False, True])
async def test_bad_bodies_give_typed_errors(server, protocol, streamed):
    whole = json.dumps(answer(protocol, "Hello")[0])
    bodies = [
        Raw("<html><b>Bad gateway</b></html>", 502, content_type="text/html"),
        Raw("<html>Log in</html>", content_type="text/html"),
        Raw("Lost", 503, breaks=True),
        Raw(whole[:-9]),
        Raw(whole, breaks=True),
        *[Raw(body) for body in ("", "{}", "[]", "null", b"\xff\xfe", "[" * 100_000)],
        Raw(b"\x00\x00\x00\x20" * 30, content_type=FRAMES),
        Raw(b"\xff" * 30, content_type=FRAMES),
    ]
    llm = LLM(server.model(protocol), retry=Retry(0))
    for server.default in bodies:
        with pytest.raises((errors.ProviderUnavailable, errors.EmptyReply)):
            await llm.complete("Go", sink=[].append if streamed else None)


@each_protocol
async def test_a_redirect_is_not_followed_and_no_error_holds_the_key(server, protocol):
    with AnyProvider() as other:
        server.script = [Raw("", 307, {"Location": other.url}), Raw(f"Bad key {KEY}", 401)]
        llm = LLM(server.model(protocol))
        with pytest.raises(errors.ModelError, match="redirect"):
            await llm.complete("Go")
        with pytest.raises(errors.AuthenticationError) as raised:
            await llm.complete("Go")
    assert not other.requests and KEY not in str(raised.value)


async def stalling(sent):
    """A server that sends these bytes, and then nothing."""

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(sent)
        await reader.read()
        writer.close()

    running = await asyncio.start_server(serve, "127.0.0.1", family=socket.AF_INET)
    return running, f"http://127.0.0.1:{running.sockets[0].getsockname()[1]}"


@each_protocol
@pytest.mark.parametrize("progress", ["nothing", "half", "error", "all"])
async def test_a_stalled_stream_never_hangs(server, protocol, progress):
    events = answer(protocol, "Hello")[1]
    raw = stream_of(protocol, events if progress == "all" else events[:1])
    body = raw.body if isinstance(raw.body, bytes) else raw.body.encode() + b"data: [DONE]\n\n"
    body = body if progress == "all" else body[:-15]
    status = 500 if progress == "error" else 200
    head = f"HTTP/1.1 {status} X\r\nContent-Type: {raw.content_type}\r\n\r\n".encode()
    running, url = await stalling(b"" if progress == "nothing" else head + body)
    async with running:
        timeout = 60 if progress == "all" else 0.05
        llm = LLM(server.model(protocol, base_url=url, timeout=timeout), retry=Retry(0))
        if progress == "all":
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("retinue.llm.client._LINGER_SECONDS", 0.01)
                assert (await llm.complete("Go", sink=[].append)).text == "Hello"
            return
        with pytest.raises(errors.ProviderUnavailable):
            await llm.complete("Go", sink=[].append)


@each_protocol
async def test_an_empty_success_is_retried_and_then_named(server, protocol):
    server.default = ""
    with pytest.raises(errors.EmptyReply):
        await Agent(server.model(protocol), capabilities=[Collaborators(retry=QUICK)]).chat("Go")
    assert len(server.requests) == 2


@each_protocol
async def test_a_call_that_the_token_limit_cut_does_not_run(server, protocol):
    ran = []
    whole = json.dumps(answer(protocol, calls=[("pay", {})])[0])
    cuts = {
        '"stop"': '"length"',
        '"completed"': '"incomplete"',
        'eason": "tool_use"': 'eason": "max_tokens"',
        '"STOP"': '"MAX_TOKENS"',
        '"TOOL_CALL"': '"MAX_TOKENS"',
    }
    server.script = [Raw(next(whole.replace(a, b) for a, b in cuts.items() if a in whole))]
    await Agent(server.model(protocol), tools=[tool(lambda: ran.append(1), name="pay")]).chat("Go")
    assert not ran and "token limit" in json.dumps(server.requests[1])
    server.check_requests()


@each_protocol
async def test_text_that_utf8_cannot_hold_is_still_sent(server, protocol):
    server.script = [[("odd", {"text": "é"})]]
    odd = tool(lambda text: "a\ud800\x00b", name="odd")
    assert (await Agent(server.model(protocol), tools=[odd]).chat("Go \udc00")).text == "OK."
    server.check_requests()


async def test_a_new_attachment_that_cannot_be_sent_is_refused_and_the_next_message_works(server):
    agent = Agent(server.model("anthropic_messages"))
    with pytest.raises(errors.InvalidRequest, match="audio/wav"):
        await agent.chat("Listen", attachments=[SOUND])
    assert (await agent.chat("Never mind")).text == "OK."


async def test_a_long_upload_is_not_silence():
    async def read_slowly(request):
        await asyncio.sleep(1.5)
        while await request.content.readany():
            pass
        return web.json_response(answer("openai_chat", "Hello.")[0])

    app = web.Application()
    app.router.add_post("/chat/completions", read_slowly)
    async with TestServer(app) as site:
        # This is more than the sockets' buffers hold, so sending lasts until the server reads.
        options = {"base_url": str(site.make_url("")), "body": {"padding": "x" * 30_000_000}}
        model = LLMConfiguration("openai-compatible", "m", timeout=1, **options)
        assert (await Agent(model, capabilities=[Collaborators(retry=Retry(0))]).chat("Hi")).text
