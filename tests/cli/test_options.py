"""An option means the same in every command, and every setting is chosen in the same order."""

import argparse
import importlib
import json
import sys
from types import SimpleNamespace

import pytest
from starlette.testclient import TestClient

from retinue import Agent, UnknownModel
from retinue._support.listening import listen
from retinue.cli import COMMANDS, main
from retinue.cli.loading import add_agent_options, load_agent
from retinue.quality import EncryptedStore
from retinue.testing import ScriptedModel
from tests.support.provider import calls


def options_of(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                yield from options_of(subparser)
        elif action.option_strings:
            yield action


def test_an_option_is_spelled_and_read_alike_in_every_command():
    forms = {}
    for name in COMMANDS:
        parser = argparse.ArgumentParser()
        importlib.import_module(f"retinue.cli.{name}").configure(parser)
        for option in options_of(parser):
            for spelling in option.option_strings:
                form = (tuple(option.option_strings), type(option), option.type)
                forms.setdefault(spelling, set()).add(form)
    assert {"--json", "--limit", "--index", "-k", "-c"} <= set(forms)
    assert {spelling: found for spelling, found in forms.items() if len(found) > 1} == {}


@pytest.mark.parametrize("limit", ["0", "-1", "ten", "9" * 30])
def test_a_limit_is_a_positive_number(limit, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["conversations", "--limit", limit])
    assert "whole number" in capsys.readouterr().err


def test_what_is_pending_can_be_limited(provider, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    provider.script = [calls(*[("refund", {"order": "B42", "cents": n}) for n in (6000, 7000)])]
    assert main(["chat", "examples/support_desk/desk.py", "-m", "Refund B42"]) == 3
    for options, count in ([], 2), (["-k", "1"], 1):
        capsys.readouterr()
        main(["conversations", "pending", "--json", *options])
        assert len(json.loads(capsys.readouterr().out)) == count


@pytest.mark.parametrize("words", [["check"], ["users", "erase", "alice"]])
def test_a_missing_store_is_refused_even_if_encrypted(words, tmp_path, monkeypatch, capsys):
    store = EncryptedStore(f"sqlite:///{tmp_path}/mistyped.db", bytes(range(32)))
    module = SimpleNamespace(agent=Agent(ScriptedModel(), store=store))
    monkeypatch.setitem(sys.modules, "vault", module)
    assert main([*words, "vault:agent"]) == 2
    assert "There is no store at" in capsys.readouterr().err
    assert not (tmp_path / "mistyped.db").exists()


def load(agent, *words):
    parser = argparse.ArgumentParser()
    add_agent_options(parser)
    return load_agent(agent, parser.parse_args(words))


@pytest.mark.parametrize("first", ["option", "code", "variable"])
def test_the_option_comes_before_the_code_and_the_code_before_the_variable(
    first, tmp_path, monkeypatch, capsys
):
    def model(source):
        return f"ollama:{source}"

    def store(source):
        return f"sqlite:///{tmp_path}/{source}.db"

    monkeypatch.setenv("RETINUE_MODEL", model("variable"))
    monkeypatch.setenv("RETINUE_STORE", store("variable"))
    agent = Agent() if first == "variable" else Agent(model("code"), store=store("code"))
    words = ["--model", model("option"), "--store", store("option")] if first == "option" else []
    loaded = load(agent, *words)
    assert (loaded.options["model"], loaded.store.path.stem) == (model(first), first)
    assert ("$RETINUE_MODEL does not apply" in capsys.readouterr().err) == (first == "code")


def test_an_index_keeps_its_embedder_whatever_the_variable_says(tmp_path, monkeypatch, capsys):
    index, file = str(tmp_path / "index"), tmp_path / "fruit.md"
    file.write_text("Red apples")
    assert main(["ingest", str(file), "--index", index, "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)[0]["added"]) == 1
    monkeypatch.setenv("RETINUE_EMBEDDER", "ollama:other")
    assert main(["ingest", str(file), "--index", index]) == 0
    for words in (
        ["--index", index, "apples"],
        ["apples", "pears", "--index", index, "--limit", "1"],
        [index, "-k", "1", "apples"],
    ):
        assert main(["search", *words]) == 0
    assert main(["search", index]) == 2
    assert main(["search", "--index", str(tmp_path), "apples"]) == 2


def test_with_no_key_and_no_local_extra_both_ways_are_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    assert main(["chat", "-m", "Hi"]) == 2
    message = capsys.readouterr().err
    assert "OPENAI_API_KEY" in message and 'pip install ".[local]"' in message


def test_with_no_key_and_no_download_both_ways_are_named(monkeypatch, capsys):
    def refuse(name):
        raise UnknownModel("The hub did not serve it.")

    monkeypatch.setattr("retinue.llm.local.files._find", refuse)
    assert main(["chat", "-m", "Hi"]) == 2
    message = capsys.readouterr().err.partition("retinue: ")[2]
    assert "OPENAI_API_KEY" in message and "--model local:" in message


@pytest.fixture
def parrot(tmp_path, monkeypatch):
    """A working folder with an agent in `parrot.py`, and a case for it."""
    (tmp_path / "parrot.py").write_text(
        "from retinue import Agent\nfrom retinue.testing import ScriptedModel\n"
        "agent = Agent(ScriptedModel(then='a'), name='parrot')"
    )
    (tmp_path / "cases.jsonl").write_text('{"input": "a", "expected": "a"}')
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    sys.modules.pop("parrot", None)
    yield
    sys.modules.pop("parrot", None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-e match --rubric Polite", "--rubric has no effect"),
        ("--judge ollama:judge", "--judge has no effect"),
        ("--tolerance 0.1", "--tolerance has no effect"),
        ("--store sqlite:///shop.db", "--store has no effect"),
        ("--baseline base.json --html base.json", "overwrite the baseline"),
    ],
)
def test_an_evaluation_refuses_what_it_would_ignore(parrot, options, message, capsys):
    words = ["eval", "parrot.py", "cases.jsonl"]
    assert main([*words, "--save", "base.json"]) == 0
    assert main([*words, *options.split()]) == 2
    assert message in capsys.readouterr().err


def test_a_simulated_user_needs_a_turn(parrot):
    with pytest.raises(SystemExit, match="2"):
        main(["eval", "parrot.py", "cases.jsonl", "--simulate", "0"])


@pytest.mark.parametrize(
    "words",
    [
        ["conversations", "prune", "0h", "--store"],
        ["eval", "parrot.py", "cases.jsonl", "--html"],
        ["chat", "parrot.py", "-m", "Hi", "--conversation"],
        ["chat", "-m", "Hi", "parrot.py", "--model"],
    ],
)
def test_an_empty_value_does_not_pick_the_default(parrot, words, capsys):
    assert main(["chat", "parrot.py", "-m", "Hi", "-c", "ann"]) == 0
    assert main([*words, ""]) == 2
    assert f"{words[-1][2:]} is empty" in capsys.readouterr().err
    assert main(["conversations", "show", "ann"]) == 0


def test_a_file_is_never_taken_for_another_of_its_name(parrot, tmp_path, capsys):
    assert main(["chat", "mistyped/parrot.py", "-m", "Hi"]) == 2
    assert "There is no file" in capsys.readouterr().err
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "parrot.py").write_text("")
    assert main(["users", "export", "ann", "parrot.py", "other/parrot.py"]) == 2
    assert "Rename" in capsys.readouterr().err


@pytest.mark.parametrize("action", ["paired", "aside"])
def test_a_gateways_missing_store_does_not_pass_as_empty(action, tmp_path, capsys):
    assert main(["channels", action, "--store", f"sqlite:///{tmp_path}/mistyped.db"]) == 2
    assert "There is no store at" in capsys.readouterr().err


def test_an_mcp_server_answers_under_its_host_and_with_a_token_from_a_file(monkeypatch):
    """Its app is called directly, since other addresses are not there on every machine."""
    apps = []
    monkeypatch.setenv("RETINUE_TOKEN", "secret\n")
    monkeypatch.setattr("retinue.cli.mcp.listen", lambda *_: listen("127.0.0.1", 0))

    def run(server, sockets):
        sockets[0].close()
        apps.append(server.config.app)

    monkeypatch.setattr("uvicorn.Server.run", run)
    assert main(["mcp", "serve", "--tools", "calculator", "--http", "--host", "shop.example"]) == 0
    client = TestClient(apps[0], "http://shop.example", headers={"authorization": "Bearer secret"})
    assert client.get("/mcp").status_code not in (401, 421)
    assert client.get("/mcp", headers={"host": "other.example"}).status_code == 421
