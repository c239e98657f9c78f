import asyncio
import io
import json
import re
import subprocess
import sys

import aiohttp
import pytest

from retinue import Agent, Context, InputNeeded, OutcomeUnknown
from retinue.cli import main
from tests.channels.fakes import SECRET, FakeSlackWebhook, until
from tests.support.provider import calls

RETINUE = [sys.executable, "-m", "retinue"]
DESK = "examples/support_desk/desk.py"


@pytest.fixture(autouse=True)
def _model(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)


def lines(*given):
    command = [*RETINUE, "channels", "run", DESK, "--cli"]
    done = subprocess.run(command, input="\n".join(given), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_json_lines_and_an_approval_in_a_later_run(provider, capsys):
    provider.script = ["Hello.", calls(("refund", {"order": "B42", "cents": 12000})), "Refunded."]
    hello = '{"id": 1, "text": "Hi"}'
    first, card = lines(hello, "not JSON", hello, '{"text": "Refund B42"}')
    assert (first["text"], first["reply_to"]) == ("Hello.", "1")
    (answer,) = lines(json.dumps({"text": card["buttons"][0]["value"]}))
    assert answer["text"] == "Refunded."
    assert main(["channels", "aside", DESK]) == 0
    assert json.loads(capsys.readouterr().out)["content"] == "not JSON\n"


@pytest.mark.parametrize("command", [["channels", "run"], ["serve"]], ids=["channels", "serve"])
async def test_webhooks_are_taken(command, monkeypatch):
    pairing = subprocess.check_output([*RETINUE, "channels", "pair", DESK], text=True)
    async with FakeSlackWebhook(None) as slack, aiohttp.ClientSession() as session:
        monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-1")
        monkeypatch.setenv("SLACK_SIGNING_SECRET", SECRET)
        monkeypatch.setenv("SLACK_BASE_URL", f"{slack.url}/api")
        words = [*RETINUE, *command, DESK, "--slack", "--port", "0"]
        process = await asyncio.create_subprocess_exec(
            *words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        try:
            async for line in process.stdout:
                if found := re.search(r"http://[\d.:]+", line.decode()):
                    break
            for text in (pairing, "Hi"):
                body, headers = slack.signed(slack.message(text, "U1"))
                async with session.post(
                    f"{found[0]}/channels/slack", data=body, headers=headers
                ) as r:
                    assert r.status == 200
            await until(lambda: slack.sent and slack.sent[-1].text == "OK.")
        finally:
            process.terminate()
        assert await process.wait() == 0
    assert (
        await asyncio.to_thread(subprocess.check_output, [*RETINUE, "channels", "paired", DESK])
        == b"slack:U1\n"
    )
    command = [*RETINUE, "channels", "paired", DESK, "--json"]
    assert await asyncio.to_thread(subprocess.check_output, command) == b'["slack:U1"]\n'


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", DESK], "Name a channel"),
        (["run", DESK, "--telegram"], "TELEGRAM_BOT_TOKEN"),
        (["run", DESK, "--channel", "irc"], "Installed: cli, discord, email, slack, telegram, wh"),
        (["run", DESK, "--cli", "--channel-limit", "speed=1"], "Names: per_minute"),
        (["unpair", DESK, "slack:U1"], "has not paired"),
        (["resend", DESK, "abc"], "Nothing is set aside"),
    ],
)
def test_mistakes_get_a_message(capsys, monkeypatch, words, message):
    monkeypatch.delenv("TELEGRAM_BOT_TOKEN", raising=False)
    assert main(["channels", *words]) == 2
    assert message in capsys.readouterr().err


def book(context: Context) -> str:
    """Book seats."""
    fields = {"seats": {"type": "integer"}, "row": {"enum": ["Front", "Back"], "default": "Back"}}
    if context.answer is None:
        raise InputNeeded("Which seats?", {"type": "object", "properties": fields})
    return json.dumps(context.answer)


agent = Agent(tools=[book])


def test_the_terminal_asks_for_a_forms_fields_until_they_fit(provider, monkeypatch, capsys):
    provider.script = [calls(("book", {})), "Booked."]
    monkeypatch.setattr("sys.stdin", io.StringIO("Book\ny\nmany\nfront\ny\n2\n\n/quit\n"))
    assert main(["chat", "tests.channels.test_commands:agent"]) == 0
    assert "does not fit" in capsys.readouterr().err
    assert json.loads(provider.results()[0]) == {"seats": 2, "row": "Back"}


def wire() -> str:
    """Wire the money."""
    raise OutcomeUnknown("The bank gave no answer.")


bank = Agent(tools=[wire])


def test_the_terminal_asks_what_came_of_an_unknown_outcome(provider, monkeypatch, capsys):
    provider.script = [calls(("wire", {})), "Checking.", "Sent."]
    monkeypatch.setattr("sys.stdin", io.StringIO("Wire it\nd\nReceipt 17\n"))
    assert main(["chat", "tests.channels.test_commands:bank"]) == 0
    assert "Did it happen?" in capsys.readouterr().out
    assert "Receipt 17" in str(provider.requests[-1])
