"""Every chat adapter, through the gateway, against its fake."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest

from retinue import Agent, Attachment, ConfigurationError, TextDelta, tool
from retinue.channels import ChannelLimits, Gateway, Slack, Telegram
from retinue.testing import ScriptedModel, call
from tests.channels import fakes
from tests.channels.fakes import PDF, call_asgi, until

POLLED, SOCKETS = [fakes.FakeTelegram], [fakes.FakeSlack, fakes.FakeDiscord]
HOOKED = [fakes.FakeTelegramWebhook, fakes.FakeSlackWebhook, fakes.FakeWhatsApp]
EDITING = [fakes.FakeTelegram, *SOCKETS]


def on(*kinds):
    return pytest.mark.parametrize("platform", kinds, indirect=True)


everywhere = on(*POLLED, *SOCKETS, *HOOKED)
on_each = on(*EDITING, fakes.FakeWhatsApp)


@pytest.fixture
async def platform(request, shared_data):
    async with request.param(shared_data / "api_specs") as fake:
        yield fake


def echo(request):
    return f"Got {request.messages[-1].text}"


@asynccontextmanager
async def serving(platform, model=None, tools=(), adapter=None, **options):
    agent = Agent(model or ScriptedModel(then=echo), tools=tools)
    options = {"allow": [f"{platform.name}:1"], "stream": False, "steer": False, **options}
    limits = ChannelLimits(drain_seconds=1)
    channels = [adapter or platform.adapter()]
    async with Gateway(agent, channels, limits=limits, **options) as platform.gateway:
        yield platform.gateway


@everywhere
async def test_redelivered_and_unreadable_messages_do_not_disturb_the_others(platform):
    async with serving(platform) as gateway:
        first = await platform.say("fish & chips")
        await platform.deliver(platform.broken())
        await platform.deliver(first)
        await platform.say("two")
        texts = await platform.texts(2)
        assert [text.replace("&amp;", "&") for text in texts] == ["Got fish & chips", "Got two"]
        assert [item.kind for item in await gateway.aside.all()] == ["unread"]


@everywhere
async def test_only_an_approvers_click_counts_and_only_once(platform):
    paid = []

    @tool(approval=True)
    def refund(cents: int) -> str:
        """Refund."""
        paid.append(cents)
        return "ok"

    name = platform.name
    model = ScriptedModel(call("refund", cents=900), "Refunded")
    people = {"approvers": [f"{name}:2", f"{name}:3"], "approvals": f"{name}:5"}
    async with serving(platform, model, [refund], **people):
        await platform.say("Refund me")
        await platform.texts(2)
        (card,) = [sent for sent in platform.sent if sent.buttons]
        approve, deny = card.buttons
        assert card.chat == "5" and '"cents": 900' in card.text.replace("&quot;", '"')
        await platform.deliver(platform.click(card, approve, "1"))
        assert "nothing to decide" in (await platform.texts(3))[-1]
        assert paid == []
        click = platform.click(card, approve, "2")
        for event in (click, click, platform.click(card, deny, "3")):
            await platform.deliver(event)
        await until(lambda: any(f"already, by {name}:2" in sent.text for sent in platform.sent))
        texts = await platform.texts(5)
    assert paid == [900]
    assert texts.count("Refunded") == 1
    assert sum(text.startswith(f"Approved by {name}:2") for text in texts) == 1
    assert name == "whatsapp" or not card.buttons


@on_each
async def test_long_answers_are_split_with_balanced_markup_and_no_mentions(platform):
    code = "\n".join(f"if a < {n}: print('😀')" for n in range(400))
    answer = f"<!channel> @everyone **{'bold 😀 ' * 900}end**\n\n```python\n{code}\n```"
    async with serving(platform, ScriptedModel(answer)):
        await platform.say("Hi")
        texts = await platform.texts(3)
    assert "".join(texts).count("😀") == 1300
    for text in texts:
        assert fakes.utf16(text) <= platform.limit
        assert text.count("```") % 2 == text.count("*") % 2 == 0


@on(fakes.FakeTelegram, fakes.FakeSlack)
async def test_refused_markup_falls_back_to_plain_text(platform):
    platform.faults = ["markup"]
    async with serving(platform, ScriptedModel("**See** [this](https://a.example)")):
        await platform.say("Hi")
        assert await platform.texts(1) == ["See this (https://a.example)"]


@on_each
async def test_throttling_is_waited_out_and_keeps_the_order(platform):
    platform.faults = ["429"]
    began = time.monotonic()
    async with serving(platform):
        await platform.say("one")
        await platform.say("two")
        assert await platform.texts(2) == ["Got one", "Got two"]
    assert time.monotonic() - began >= 1


@on_each
async def test_a_send_that_may_have_arrived_never_shows_twice(platform):
    platform.faults = ["drop"]
    async with serving(platform) as gateway:
        await platform.say("one")
        await platform.say("two")
        assert await platform.texts(2) == ["Got one", "Got two"]
        aside = await gateway.aside.all()
    kinds = [item.kind for item in aside]
    assert fakes.FakeTelegram.token not in repr(aside)
    assert kinds == ([] if platform.name == "discord" else ["undelivered"])


@on(*POLLED, *SOCKETS)
async def test_a_dropped_connection_is_made_again(platform):
    async with serving(platform):
        await platform.say("one")
        await platform.texts(1)
        await platform.drop()
        await platform.say("two")
        assert await platform.texts(2) == ["Got one", "Got two"]
    assert platform.name != "discord" or platform.resumed == 1


@on_each
async def test_files_go_both_ways_and_only_others_words_are_untrusted(platform):
    @tool(effect="read")
    def receipt() -> Attachment:
        """A receipt."""
        return Attachment.from_bytes(b"%PDF ours", "application/pdf", name="reçu.pdf")

    @tool(send=True)
    def publish() -> str:
        """Publish."""
        return "ok"

    model = ScriptedModel([call("receipt"), call("publish")], "Here", *[call("publish")] * 2)
    options = {"share": ["receipt"], "allow": ["*"]}
    async with serving(platform, model, [receipt, publish], **options) as gateway:
        await platform.say("My receipt, please")
        assert await platform.texts(2) == ["Here", ""]
        assert platform.sent[1].file == b"%PDF ours"
        await platform.say("Publish this", "2", file=True)
        await platform.texts(3)
        (attached,) = model.requests[-1].messages[-1].attachments
        assert (attached.data, attached.media_type) == (PDF, "application/pdf")
        await platform.say("Publish this", "3", forwarded=True)
        await platform.texts(4)
        assert len(await gateway.agent.conversations.pending()) == 2


@on_each
async def test_slow_answers_show_typing_and_a_draft(platform):
    class Slow(ScriptedModel):
        async def complete(self, request, sink=None):
            if platform.name != "whatsapp":
                sink(TextDelta("Half"))
                await until(lambda: platform.sent)
            await until(lambda: platform.typed or platform.name == "slack")
            return await super().complete(request)

    async with serving(platform, Slow("Half and whole"), stream=True):
        await platform.say("Hi")
        assert await platform.texts(1) == ["Half and whole"]
    assert platform.sent[0].edits == (platform.name != "whatsapp")


@on(*EDITING)
async def test_groups_are_answered_only_when_the_bot_is_addressed(platform):
    async with serving(platform):
        await platform.say("chatter", group=True)
        await platform.say("hello", group=True, mention=True)
        assert await platform.texts(1) == ["Got hello"]
    assert platform.name != "slack" or platform.sent[0].request["thread_ts"]


@on(*HOOKED)
async def test_webhooks_need_a_signature_and_never_wait_for_a_turn(platform):
    release = asyncio.Event()

    async def slow(request):
        await release.wait()
        return "Late"

    async with serving(platform, ScriptedModel(slow)) as gateway:
        body, headers = platform.signed(platform.message("forged", "1"), secret="wrong")
        assert (await platform.post(body, headers))[0] == 401
        assert (await platform.post(body, {}))[0] == 401
        assert (await platform.post(b" " * 5 * 2**20, {}))[0] == 413
        assert (await call_asgi(gateway.webhooks, "/channels/other"))[0] == 404
        await platform.say("Half an emoji: \ud83d")
        release.set()
        assert await platform.texts(1) == ["Late"]


@on(fakes.FakeSlackWebhook)
async def test_slack_checks_its_url_and_refuses_old_signatures(platform):
    check = {"type": "url_verification", "challenge": "abc"}
    async with serving(platform):
        assert await platform.post(*platform.signed(check)) == (200, "abc")
        assert (await platform.post(*platform.signed(check, age=600)))[0] == 401


@on(fakes.FakeSlackWebhook)
async def test_the_token_goes_to_no_host_that_a_message_names(platform):
    model = ScriptedModel("No file")
    async with serving(platform, model), fakes.FakeSlack(None) as other:
        await platform.deliver(other.message("Read this", "1", file=True))
        await platform.texts(1)
    assert other.calls == []
    assert "could not be fetched" in model.requests[0].messages[-1].text


@on(fakes.FakeWhatsApp)
async def test_whatsapp_checks_its_url(platform):
    async with serving(platform) as gateway:
        for token, expected in (("hello", 200), ("wrong", 403)):
            query = f"hub.mode=subscribe&hub.verify_token={token}&hub.challenge=7".encode()
            status, text = await call_asgi(gateway.webhooks, "/whatsapp", method="GET", query=query)
            assert (status, text == "7") == (expected, expected == 200)


@on(fakes.FakeTelegram, fakes.FakeSlack)
async def test_a_wrong_token_ends_the_run_and_is_not_shown(platform):
    adapter = Telegram("1:hidden", base_url=platform.url)
    if platform.name == "slack":
        adapter = Slack("xoxb-1", app_token="hidden", base_url=f"{platform.url}/api")
    with pytest.raises(ConfigurationError, match=r"401|invalid_auth") as raised:
        await Gateway(Agent(ScriptedModel()), [adapter]).run()
    assert "hidden" not in str(raised.value)


@on(fakes.FakeWhatsApp)
async def test_whatsapp_hidden_numbers_tables_and_late_refusals(platform):
    async with serving(platform, allow=["whatsapp:*"]) as gateway:
        await platform.say("Hi", "US.1349")
        assert await platform.texts(1) == ["Got Hi"] and platform.sent[0].chat == "US.1349"
        table = Attachment.from_bytes(b"a,b", "text/csv", name="a.csv")
        await gateway.send("whatsapp:1", "", files=[table])
        await platform.texts(2)
        assert platform.sent[1].request["document"]["filename"] == "a.csv"
        failed = {"status": "failed", "recipient_id": "1", "errors": [{"code": 131047}]}
        await platform.deliver(platform.event(statuses=[{"status": "read"}, failed]))
        (item,) = await gateway.aside.all()
    assert "did not deliver" in item.reason and "131047" in item.reason


@on(fakes.FakeTelegramWebhook)
async def test_a_webhook_that_is_cut_off_is_left_for_the_platform_to_send_again(platform):
    body, headers = platform.signed(platform.message("Hello", "1"))
    events = [
        {"type": "http.request", "body": body[:20], "more_body": True},
        {"type": "http.disconnect"},
    ]
    sent = []

    async def receive():
        return events.pop(0)

    async def send(event):
        sent.append(event)

    listed = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
    scope = {"type": "http", "method": "POST", "path": "/telegram", "headers": listed}
    async with serving(platform, ScriptedModel()) as gateway:
        await gateway.webhooks(scope, receive, send)
        assert await gateway.aside.all() == []
    assert sent[0]["status"] == 400
