import io
import json
import sys

import pytest
from rich.console import Console

from retinue import Done, Reply, TextDelta
from retinue.channels.cli.display import TurnView
from retinue.cli import main
from tests.support.provider import calls

DESK = "examples/support_desk/desk.py"
BIG_REFUND = calls(("refund", {"order": "B42", "cents": 12000}))


@pytest.fixture(autouse=True)
def _model(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)


def test_one_message_keeps_standard_output_for_the_answer(provider, capsys):
    provider.script = [calls(("look_up_order", {"order": "a17"})), "It \x1b[2Jshipped."]
    assert main(["chat", DESK, "-m", "Where is A17?"]) == 0
    out, err = capsys.readouterr()
    assert out == "It \ufffd[2Jshipped.\n"
    for text in ("Model: openai:", '→ look_up_order(order="a17")', "Middlemarch", "40 in · 20 out"):
        assert text in err


def test_approvals_are_asked_at_the_prompt_even_in_a_later_run(provider, capsys, monkeypatch):
    provider.script = [BIG_REFUND, "Refunded."]
    assert main(["chat", DESK, "-c", "ann", "-m", "Refund B42"]) == 3
    main(["conversations", "pending"])
    assert 'refund(order="B42", cents=12000)' in capsys.readouterr().out
    monkeypatch.setattr("sys.stdin", io.StringIO("yse\ny\n/nwe\n/quit\n"))
    assert main(["chat", DESK, "-c", "ann"]) == 0
    assert provider.results() == ["Refunded 12000 cents on B42."]
    assert len(provider.requests) == 2


def test_stored_conversations_are_listed_shown_and_deleted(capsys):
    def output(*words):
        capsys.readouterr()
        assert main(["conversations", *words]) == 0
        return capsys.readouterr().out

    main(["chat", "-c", "ann", "-m", "Hello there"])
    assert [row["id"] for row in json.loads(output("search", "HELLO", "--json"))] == ["ann"]
    assert output("show", "ann").startswith("user: Hello there\nassistant: OK.\n")
    assert json.loads(output("export", "ann"))["id"] == "ann"
    output("delete", "ann")
    assert output() == ""


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["chat", "--model", "nope:x", "-m", "Hi"], "Installed: "),
        (["chat", "no_such_module:agent", "-m", "Hi"], "Cannot import"),
        (["chat", f"{DESK}:shop", "-m", "Hi"], "not an agent"),
        (["chat", "-m", "Hi", "-a", "missing.png"], "Cannot attach"),
        (["conversations", "show", "nobody"], "no conversation"),
        (["conversations", "show", "ann", "--limit", "1"], "--limit has no effect on `show`"),
        (["conversations", "delete", "ann", "--json"], "--json has no effect"),
        (["channels", "run", "--cli", "--port", "0"], "unless a channel takes webhooks"),
        (["serve", "--temporal-queue", "shop"], "without --temporal"),
        (["serve", "--allow", "telegram:1"], "without a channel"),
        (["mcp", "serve", DESK, "--host", "localhost"], "--host has no effect without --http"),
        (["mcp", "serve", DESK, "--allow-host", "shop"], "without --http"),
        (["mcp", "serve", DESK, "--allow-origin", "https://shop.example"], "without --http"),
    ],
)
def test_mistakes_get_a_message_and_no_traceback(capsys, words, message):
    assert main(words) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "words",
    [["chat", "--knowledge", "a", "--knowledge", "b"], ["channels", "pair", "--tools", "math"]],
)
def test_options_that_would_be_dropped_are_refused(words):
    with pytest.raises(SystemExit, match="2"):
        main(words)


@pytest.mark.parametrize(
    "own",
    ["'own'", "['own']", "{'manual': 'own'}", "Retrieval('own', k=3)", "Retrieval({'m': 'own'})"],
)
def test_options_add_to_what_the_agent_has(provider, tmp_path, monkeypatch, own):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RETINUE_EMBEDDER", "none")
    monkeypatch.setattr("sys.path", list(sys.path))
    for folder, text in ("own", "Refunds take 30 days."), ("extra", "Refunds need a receipt."):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / f"{folder}.txt").write_text(text)
    module = tmp_path / f"{tmp_path.name}.py"
    module.write_text(f"from retinue import *\nagent = Agent(knowledge={own})")
    options = ["--knowledge", "extra", "--tools", "calculator", "--tools", "todo"]
    assert main(["chat", str(module), *options, "-m", "Refunds?"]) == 0
    sent = str(provider.requests[0])
    assert all(text in sent for text in ("30 days", "receipt", "calculate", "todo"))


def terminal():
    return Console(file=io.StringIO(), force_terminal=True, color_system=None, height=10)


def test_a_terminal_shows_all_of_an_answer_and_says_if_it_was_cut():
    screen = terminal()
    with TurnView(screen, screen) as view:
        view(Done(Reply("Use **List<int>** <here>\nor not", stop_reason="length")))
    shown = screen.file.getvalue()
    assert "Use List<int> <here>" in shown and "\nor not" in shown and "token limit" in shown


def test_an_interrupted_answer_stays_on_the_screen():
    screen = terminal()
    with pytest.raises(KeyboardInterrupt), TurnView(screen, screen) as view:
        view(TextDelta("\n".join(f"line {number}." for number in range(50))))
        raise KeyboardInterrupt
    assert all(f"line {number}." in screen.file.getvalue() for number in range(50))


def test_the_coding_agent_works_in_the_current_folder(provider, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    provider.script = [calls(("write_file", {"path": "a.txt", "content": "1"})), "Written."]
    assert main(["chat", "--coding", "-c", "ann", "-m", "Write it"]) == 0
    assert (tmp_path / "a.txt").read_text() == "1"
    provider.script = [calls(("undo_change", {})), "Undone."]
    assert main(["chat", "--coding", "-c", "ann", "-m", "Undo it"]) == 0
    assert not (tmp_path / "a.txt").exists()
