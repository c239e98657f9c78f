import asyncio
import json

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from retinue import ConfigurationError
from retinue.cli import main
from retinue.mcp import load_servers
from tests.mcp.support import serving

FILE = """{
  // As an editor saves it.
  "servers": {
    "files": {"command": "npx", "args": ["-y", "a//b,]", 8], "env": {"K": "${KEY}", "D": true},},
    "one line": {"command": "uvx 'a b'", "autoApprove": [], "trusted": true},
    "web": {"type": "sse", "url": "https://${HOST:-x.test}/e", "headers": {"K": "${env:KEY}"}},
    /* Its variable is not set. */
    "off": {"command": "${UNSET}", "disabled": true},
  }
}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("KEY", "é")
    (tmp_path / "c.json").write_text(FILE, encoding, newline="\r\n")
    files, line, web = (toolkit.settings for toolkit in load_servers(tmp_path / "c.json"))
    assert (files.command, files.env) == (("npx", "-y", "a//b,]", "8"), {"K": "é", "D": "true"})
    assert (line.name, line.command, line.trusted) == ("one_line", ("uvx", "a b"), True)
    assert (web.url, web.transport, web.headers) == ("https://x.test/e", "sse", {"K": "é"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        ("{\n oops", "line 2"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", 'needs an object "mcpServers"'),
        ('{"mcpServers": {"a": {}}}', "server 'a': Give either"),
        ('{"mcpServers": {"a": {"command": "x", "args": "y"}}}', r"server 'a'.*args"),
        ('{"mcpServers": {"a": {"command": "${UNSET}"}}}', "variable UNSET"),
    ],
    ids=range(7),
)
def test_a_bad_file(tmp_path, content, message):
    if content is not None:
        (tmp_path / "c.json").write_text(content)
    with pytest.raises(ConfigurationError, match=message):
        load_servers(tmp_path / "c.json")


def test_chat_takes_the_file(raw, tmp_path, monkeypatch, capsys):
    command, *arguments = raw.command()
    servers = {"mcpServers": {"raw": {"command": command, "args": arguments}}}
    (tmp_path / "c.json").write_text(json.dumps(servers))
    (tmp_path / "mcp_chatter.py").write_text(
        "from retinue import Agent\nfrom retinue.testing import *\n"
        "agent = Agent(ScriptedModel(call('echo', n=1), lambda r: r.messages[-1].text))"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert main(["chat", "mcp_chatter", "--mcp", str(tmp_path / "c.json"), "-m", "Go"]) == 0
    assert 'log {"n": 1}' in capsys.readouterr().out


async def test_searching_the_registry(capsys):
    variables = [{"name": "KEY", "isRequired": True}, {"name": "DEBUG"}]
    npm = {"registryType": "npm", "identifier": "w", "version": "1.2"}
    pages = {
        None: {"name": "a/weather", "packages": [{**npm, "environmentVariables": variables}]},
        "next": {"name": "b/weather\x1b[2J", "remotes": [{"type": "sse", "url": "https://b.test"}]},
    }

    def servers(request):
        query = request.query_params
        assert (query["search"], query["version"]) == ("weather & co", "latest")
        metadata = {} if "cursor" in query else {"nextCursor": "next"}
        listed = [{"server": pages[query.get("cursor")]}]
        return JSONResponse({"servers": listed, "metadata": metadata})

    async with serving(Starlette(routes=[Route("/v0.1/servers", servers)])) as address:
        command = ["mcp", "search", "weather & co", "--registry", address]
        assert await asyncio.to_thread(main, [*command, "--json"]) == 0
        assert [entry["config"] for entry in json.loads(capsys.readouterr().out)] == [
            {"command": "npx", "args": ["-y", "w@1.2"], "env": {"KEY": "${KEY}"}},
            {"type": "sse", "url": "https://b.test"},
        ]
        assert await asyncio.to_thread(main, command) == 0
        printed = capsys.readouterr().out
        assert "b/weather" in printed and "\x1b" not in printed


@pytest.mark.parametrize("key", ["trusted", "optional", "shared"])
def test_false_in_a_file_overrides_the_default_that_was_given(tmp_path, key):
    servers = {"own": {"command": "a", key: False}, "usual": {"command": "b"}}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    toolkits = load_servers(tmp_path / "mcp.json", **{key: True})
    assert [getattr(toolkit.settings, key) for toolkit in toolkits] == [False, True]
