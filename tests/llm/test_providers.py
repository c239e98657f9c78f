"""The rows, their addresses and keys, and the clouds' credentials."""

import csv
import json
import runpy
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from retinue import Agent, AuthenticationError, ConfigurationError, LLMConfiguration, TextDelta
from retinue.cli import main
from retinue.core.plugins import load_plugin, plugin_names
from retinue.llm import LLM, PROVIDERS
from retinue.llm.providers import connect, model_from_environment
from retinue.llm.rows import BY_ANY_NAME
from tests.conftest import ROOT
from tests.llm.wire import KEY, PROTOCOLS, protocol_at


def address(provider, model="m", **settings):
    client = LLMConfiguration(provider, model, **{"api_key": KEY} | settings).client
    return str(client._endpoint.url(client._paths[False]))


def test_the_entry_points_are_the_rows():
    assert len(PROVIDERS) >= 40
    ours = {name for name in plugin_names("providers") if load_plugin("providers", name) is connect}
    assert ours == BY_ANY_NAME.keys()
    assert {n for n, r in BY_ANY_NAME.items() if r.embedding_model} <= {*plugin_names("embedders")}
    assert {n for n, r in BY_ANY_NAME.items() if r.transcription_model} <= {*plugin_names("speech")}


def test_the_page_lists_the_rows():
    script = runpy.run_path(str(ROOT / "scripts/list_providers.py"))
    assert script["PAGE"].read_text() == script["page"]()


def test_the_rows_agree_with_the_public_catalogue(shared_data):
    with (shared_data / "providers/providers.tsv").open() as file:
        listed = [row for row in csv.DictReader(file, delimiter="\t") if row["id"] in BY_ANY_NAME]
    assert len(listed) >= 40
    for theirs in listed:
        ours = BY_ANY_NAME[theirs["id"]]
        assert theirs["base_url"].rstrip("/") in ("", ours.base_url)
        assert ours.cloud == "google" or ours.key_variable in theirs["env"].split(",")


async def test_an_address_and_a_key_suffice_for_every_provider(server):
    for name in BY_ANY_NAME:
        model = LLMConfiguration(name, "never-heard-of-it", base_url=server.root, api_key=KEY)
        reply = await Agent(model).chat("Go")
        assert (reply.text, reply.usage.cost) == ("OK.", None), name
        assert any(KEY in value for value in server.headers[-1].values()), name


GEMINI = "/models/m:generateContent"
VERTEX = "https://aiplatform.googleapis.com/v1"


@pytest.mark.parametrize(
    ("provider", "given", "wanted"),
    [
        ("openai", None, "https://api.openai.com/v1/responses"),
        ("openai", "https://api.openai.com/v1/", "https://api.openai.com/v1/responses"),
        ("openai", "https://eu.api.openai.com/v1", "https://eu.api.openai.com/v1/responses"),
        ("openai", "http://h/v1/responses", "http://h/v1/responses"),
        ("openai", "http://h", "http://h/chat/completions"),
        ("openai-compatible", "http://h/v1/chat/completions", "http://h/v1/chat/completions"),
        ("ollama", "http://h:11434", "http://h:11434/v1/chat/completions"),
        ("groq", "http://h", "http://h/openai/v1/chat/completions"),
        ("anthropic", "http://h", "http://h/v1/messages"),
        ("anthropic", "http://h/v1/", "http://h/v1/messages"),
        ("anthropic", "http://h/anthropic", "http://h/anthropic/v1/messages"),
        ("gemini", "http://h/", f"http://h/v1beta{GEMINI}"),
        ("gemini", "http://h/v1", f"http://h/v1{GEMINI}"),
        ("cohere", "http://h", "http://h/v2/chat"),
        ("cohere", "http://h/v2", "http://h/v2/chat"),
        ("bedrock", None, "https://bedrock-runtime.us-east-1.amazonaws.com/model/m/converse"),
        ("azure", "http://h", "http://h/openai/v1/responses"),
        (
            "azure",
            "http://h/openai/deployments/d?v=1",
            "http://h/openai/deployments/d/chat/completions?v=1",
        ),
        ("vertex", None, f"{VERTEX}/publishers/google{GEMINI}"),
        (
            "vertex",
            "http://h/v1/projects/p/locations/l",
            f"http://h/v1/projects/p/locations/l/publishers/google{GEMINI}",
        ),
        ("vertex-anthropic", "http://h", "http://h/v1/publishers/anthropic/models/m:rawPredict"),
    ],
)
def test_addresses(provider, given, wanted):
    assert address(provider, base_url=given) == wanted


def test_addresses_from_the_environment_the_model_and_the_protocol(monkeypatch):
    monkeypatch.setenv("AZURE_RESOURCE_NAME", "r")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    assert address("azure", "claude-x") == "https://r.services.ai.azure.com/anthropic/v1/messages"
    assert address("bedrock", "a/b:0").endswith("eu-west-1.amazonaws.com/model/a%2Fb%3A0/converse")
    assert address("openai", "gpt-6-sol", base_url="http://h") == "http://h/responses"
    assert address("deepseek", protocol="anthropic_messages").endswith("/anthropic/v1/messages")
    assert address("vertex", "claude-x@1", options={"project": "p", "region": "us-east5"}) == (
        "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5"
        "/publishers/anthropic/models/claude-x@1:rawPredict"
    )


@pytest.mark.parametrize(
    ("provider", "settings", "named"),
    [
        ("anthropic", {"api_key": None}, "ANTHROPIC_API_KEY"),
        ("azure", {}, "AZURE_RESOURCE_NAME"),
        ("openai-compatible", {}, "base_url"),
        ("openai", {"protocol": "smoke"}, "cohere_v2"),
        ("openai", {"options": {"colour": 1}}, "colour"),
        ("openai", {"options": {"schemas": 1}}, "schemas"),
        ("openai", {"reasoning": "lots"}, "medium"),
        ("openai", {"api_key": "a\nb"}, "characters"),
        ("openai", {"headers": {"X": "a\nb"}}, "line break"),
    ],
)
def test_a_wrong_setting_is_named(provider, settings, named):
    with pytest.raises(ConfigurationError, match=named):
        address(provider, **settings)


async def test_extra_headers_and_fields_pass_through(server):
    search = {"type": "web_search_20250305", "name": "web_search"}
    body = {"tools": [search], "top_k": 3, "max_tokens": None, "output_config": {"x": 1}}
    headers = {"Anthropic-Version": "later", "anthropic-beta": "b"}
    model = server.model("anthropic_messages", body=body, headers=headers, reasoning="low")
    await LLM(model).complete("Go", tools=[address])
    (sent,) = server.requests
    assert [tool["name"] for tool in sent["tools"]] == ["address", "web_search"]
    assert (sent["top_k"], sent["output_config"]) == (3, {"effort": "low", "x": 1})
    assert "max_tokens" not in sent
    assert server.headers[0].get_all("anthropic-version") == ["later"]


def test_the_command_shows_which_keys_are_set_but_no_key(monkeypatch, capsys):
    assert model_from_environment() is None
    monkeypatch.setenv("GOOGLE_API_KEY", KEY)
    assert model_from_environment().startswith("gemini:")
    assert main(["providers", "--json"]) == main(["providers"]) == 0
    printed, *table = capsys.readouterr().out.splitlines()
    listed = {provider["name"]: provider["key_set"] for provider in json.loads(printed)}
    assert listed["gemini"] and not listed["openai"] and len(table) == len(listed) + 1
    assert KEY not in printed + "".join(table)


def test_only_the_codec_in_use_is_imported():
    program = (
        "import sys, retinue; retinue.Agent(retinue.LLMConfiguration('bedrock', 'm', api_key='k', "
        "base_url='http://h')); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    unwanted = (
        "codecs.chat",
        "codecs.gemini",
        "routing",
        "botocore",
        "genai_prices",
        "credentials",
    )
    assert not [name for name in loaded if any(part in name for part in unwanted)]


async def test_bedrock_signs_with_the_profiles_credentials(server, tmp_path):
    (tmp_path / "aws-config").write_text("[profile p]\nregion = eu-north-1")
    secrets = "[p]\naws_access_key_id = id\naws_secret_access_key = s\naws_session_token = t"
    (tmp_path / "aws-credentials").write_text(secrets)
    await LLM(server.model("bedrock_converse", api_key=None, options={"profile": "p"})).complete(
        "Go"
    )
    headers = server.headers[0]
    body = json.dumps(server.requests[0], separators=(",", ":"))
    signed = {name: headers[name] for name in ("X-Amz-Date", "X-Amz-Security-Token", "Host")}
    received = AWSRequest("POST", server.root + server.paths[0], signed, body)
    received.context["timestamp"] = headers["X-Amz-Date"]
    signer = SigV4Auth(Credentials("id", "s", "t"), "bedrock", "eu-north-1")
    text = signer.string_to_sign(received, signer.canonical_request(received))
    assert headers["Authorization"].endswith(f"Signature={signer.signature(text, received)}")


async def test_bedrock_without_credentials_or_without_botocore(server, monkeypatch):
    with pytest.raises(AuthenticationError, match="AWS_BEARER_TOKEN_BEDROCK"):
        await LLM(server.model("bedrock_converse", api_key=None)).complete("Go")
    monkeypatch.setitem(sys.modules, "botocore", None)
    events = []
    await LLM(server.model("bedrock_converse")).complete("Go", sink=events.append)
    assert TextDelta("OK.") in events and server.paths[0].endswith("/converse")


WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["botocore", "google", "azure", "httpx", "openai", "anthropic"]))
from retinue import Agent, LLMConfiguration, TextDelta
for name in ("openai", "azure", "anthropic", "gemini", "vertex", "bedrock", "cohere"):
    agent = Agent(LLMConfiguration(name, "m", base_url=sys.argv[1], api_key="key"))
    assert agent.chat_sync("Go").text == "OK."
    with agent.stream("Go").sync() as turn:
        assert TextDelta("OK.") in list(turn)
"""


def test_every_protocol_answers_and_streams_without_extras(server):
    subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS, server.root], check=True)
    assert {protocol_at(path) for path in server.paths} == set(PROTOCOLS)


async def test_vertex_refreshes_its_token_and_learns_its_project(server, monkeypatch):
    from datetime import datetime

    from google.auth.credentials import Credentials

    class Counting(Credentials):
        count = 0

        def refresh(self, request):
            self.count += 1
            self.token, self.expiry = f"token{self.count}", None

    credentials = Counting()
    monkeypatch.setattr("google.auth.default", lambda scopes: (credentials, "found"))
    llm = LLM(LLMConfiguration("vertex", "claude-sonnet-5-5", base_url=server.root))
    await llm.complete("Go")
    await llm.complete("Go")
    credentials.expiry = datetime(2000, 1, 1)
    await llm.complete("Go")
    assert [headers["Authorization"][-1] for headers in server.headers] == ["1", "1", "2"]
    assert server.paths[0].startswith("/v1/projects/found/locations/global/publishers/anthropic/")
    assert "model" not in server.requests[0] and "anthropic_version" in server.requests[0]


async def test_azure_renews_its_token_before_it_expires(server, monkeypatch):
    tokens = iter([("short", 10), ("long", 3600)])

    def get_token(scope):
        token, seconds = next(tokens)
        return SimpleNamespace(token=token, expires_on=time.time() + seconds)

    monkeypatch.setattr(
        "azure.identity.DefaultAzureCredential", lambda: SimpleNamespace(get_token=get_token)
    )
    llm = LLM(LLMConfiguration("azure", "gpt-5", base_url=server.root))
    for _ in range(3):
        await llm.complete("Go")
    assert [headers["Authorization"][7:] for headers in server.headers] == ["short", "long", "long"]


@pytest.mark.parametrize(
    ("model", "given", "path"),
    [
        ("claude-sonnet-5-5", "/openai/v1/", "/anthropic/v1/messages"),
        ("gpt-6-luna", "/openai/responses?api-version=2025-04-01-preview", "/openai/v1/responses"),
    ],
)
async def test_addresses_from_azures_portal(server, model, given, path):
    await LLM(LLMConfiguration("azure", model, base_url=server.root + given, api_key=KEY)).complete(
        "Go"
    )
    assert server.paths == [path]


async def test_the_vendors_other_variables(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "a-token")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj_1")
    await LLM(server.model("anthropic_messages", api_key=None)).complete("Go")
    await LLM(server.model("openai_responses")).complete("Go")
    claude, gpt = [{k.lower(): v for k, v in sent.items()} for sent in server.headers]
    assert claude["authorization"] == "Bearer a-token" and "x-api-key" not in claude
    assert (gpt["openai-organization"], gpt["openai-project"]) == ("org-1", "proj_1")


@pytest.mark.parametrize(
    ("provider", "option"),
    [("openai", "project"), ("azure", "region"), ("vertex", "profile"), ("bedrock", "project")],
)
def test_an_option_of_another_cloud_is_refused(provider, option):
    reached = {"base_url": "https://models.example", "api_key": "k"}
    with pytest.raises(ConfigurationError, match=f"takes no option {option}"):
        Agent(LLMConfiguration(provider, "m", options={option: "eu"}, **reached))
