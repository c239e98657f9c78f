"""Tools that the provider runs: their declarations, their results, and what follows from them."""

import base64
import json
import random
from contextlib import suppress

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from google.genai.types import GenerateContentConfig

from retinue import (
    Agent,
    ConfigurationError,
    LLMConfiguration,
    Message,
    ModelError,
    ModelRequest,
    Tool,
    ToolCalled,
    ToolResult,
    tool,
)
from retinue.core.tools import as_tool
from retinue.evaluation import evaluate
from retinue.intelligence import Stage, StateMachine, Transition
from retinue.llm import Fallback, hosted
from retinue.quality import Policy, ask, deny
from retinue.testing import ScriptedModel, call
from tests.llm.test_recordings import codec_for, damaged, raw, read
from tests.llm.vendor_types import check_request
from tests.llm.wire import KEY, MODELS, answer
from tests.support.provider import Raw, error

CLAUDE, GPT, GEMINI = "anthropic_messages", "openai_responses", "gemini"
PNG = b"\x89PNG\r\n\x1a\n0000"
PAGE = {"url": "https://a.example/", "title": "A"}


@tool(effect="read")
def look_up(query: str) -> str:
    """Search our own index."""
    return f"About {query}."


@tool(send=True)
def mail(text: str) -> str:
    return "Sent."


def preview(protocol, *tools, model=None, **request):
    provider, usual = MODELS[protocol]
    client = LLMConfiguration(provider, model or usual, api_key=KEY, protocol=protocol).client
    declared = [(t if isinstance(t, Tool) else as_tool(t)).declaration for t in tools]
    return client.preview(ModelRequest([Message("user", "Go")], tools=declared, **request))


@pytest.mark.parametrize(
    ("protocol", "given", "sent"),
    [
        (CLAUDE, hosted.web_search(blocked_domains=["a.example"], max_uses=2), '"max_uses": 2'),
        (CLAUDE, hosted.web_fetch(allowed_domains=["a.example"]), "a.example"),
        (CLAUDE, hosted.code_execution(), "code_execution_20260120"),
        (GPT, hosted.web_search(allowed_domains=["a.example"]), "a.example"),
        (GPT, hosted.code_execution(), "code_interpreter_call.outputs"),
        (GPT, hosted.file_search("vs_1", max_results=3), '"max_num_results": 3'),
        (GPT, hosted.image_generation(size="1024x1024", quality="low"), "1024x1024"),
        (GEMINI, hosted.web_search(), "googleSearch"),
        (GEMINI, hosted.web_fetch(), "urlContext"),
        (GEMINI, hosted.code_execution(), "codeExecution"),
        (GEMINI, hosted.file_search("fileSearchStores/a", max_results=3), '"topK": 3'),
    ],
)
def test_each_is_declared_as_its_vendors_types_say(protocol, given, sent):
    for tools in ([given], [look_up, given]):
        body = preview(protocol, *tools)
        check_request(protocol, body)
        assert sent in json.dumps(body)


def test_gemini_makes_images_by_a_setting_and_forbids_its_tools_by_omission():
    drawing = hosted.image_generation(aspect_ratio="16:9")
    body = preview(GEMINI, drawing, model="gemini-3.1-flash-image")
    settings = GenerateContentConfig.model_validate(body["generationConfig"])
    assert settings.image_config.aspect_ratio == "16:9" and "IMAGE" in settings.response_modalities
    assert "tools" not in preview(GEMINI, hosted.web_search(), tool_choice="none")


@pytest.mark.parametrize(
    ("protocol", "model", "given", "why"),
    [
        (GEMINI, None, hosted.web_search(allowed_domains=["a.example"]), "with allowed_domains"),
        (GPT, None, hosted.web_search(max_uses=1), "with max_uses"),
        (GPT, None, hosted.web_fetch(), "give it a fallback"),
        (CLAUDE, None, hosted.image_generation(), "cannot run image_generation"),
        (GEMINI, "gemini-2.5-pro", hosted.web_search(), "beside other tools"),
        ("openai_chat", None, hosted.code_execution(), "over openai_chat"),
    ],
)
def test_what_a_model_cannot_do_is_refused(protocol, model, given, why):
    with pytest.raises(ConfigurationError, match=why):
        preview(protocol, look_up, given, model=model)


@pytest.mark.parametrize(
    "make",
    [
        lambda: hosted.web_search(allowed_domains="a.example"),
        lambda: hosted.web_search(allowed_domains=["a.example"], fallback=look_up),
        lambda: hosted.web_search(allowed_domains=[]),
        lambda: hosted.web_fetch(blocked_domains=["https://a.example"]),
        lambda: hosted.image_generation(size=1024),
        lambda: hosted.web_search(max_uses=0),
        lambda: hosted.web_search(fallback="fetch"),
        lambda: hosted.file_search(["vs_1"]),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(make):
    with pytest.raises(ConfigurationError):
        make()


async def test_a_router_gives_each_model_the_hosted_search_or_its_fallback(server):
    server.script = [error(503, "Down"), [("web_search", {"query": "tea"})], error(503, "Down")]
    model = Fallback(server.model(CLAUDE), server.model("cohere_v2"))
    conversation = Agent(model, tools=[hosted.web_search(fallback=look_up)]).conversation()
    await conversation.chat("Go")
    assert [each["type"] for each in server.requests[0]["tools"]] == ["web_search_20250305"]
    assert "About tea." in json.dumps(server.requests[-1])
    assert (await conversation.ledger()).taint
    assert hosted.web_fetch(fallback="fetch").fetches == "url"


async def test_a_router_passes_over_a_model_that_cannot_run_a_tool(server):
    server.script = [error(503, "Down", retry_after="0"), "Done."]
    able, unable = server.model(CLAUDE), server.model("cohere_v2")
    tools = [hosted.code_execution()]
    agent = Agent(Fallback(unable, able, unable), tools=tools)
    assert (await agent.chat("Go")).text == "Done." and server.paths == ["/v1/messages"] * 2
    with pytest.raises(ConfigurationError, match="cannot run code_execution"):
        await Agent(Fallback(unable, unable), tools=tools).chat("Go")


def test_a_hosted_tool_is_forced_or_that_is_refused():
    for protocol, model in ((CLAUDE, "claude-haiku-4-5"), (GPT, None)):
        tools = (look_up, hosted.web_search())
        body = preview(protocol, *tools, model=model, tool_choice="web_search")
        check_request(protocol, body)
        assert "web_search" in str(body["tool_choice"])
        assert body["tool_choice"]["type"] != "function"
    for choice in ("web_search", "required"):
        with pytest.raises(ConfigurationError, match="made to call"):
            preview(GEMINI, hosted.web_search(), tool_choice=choice)


async def test_a_tool_that_a_policy_objects_to_never_runs_at_the_provider(server):
    never = Policy(deny("web_search"))
    model = server.model(CLAUDE)
    await Agent(model, tools=[hosted.web_search(fallback=look_up)], capabilities=[never]).chat("Go")
    assert "input_schema" in server.requests[0]["tools"][0]
    await Agent(model, tools=[hosted.web_search()], capabilities=[never]).chat("Go")
    assert "input_schema" in server.requests[1]["tools"][0]
    asks = Policy(ask("web_search"))
    with pytest.raises(ConfigurationError, match="policy"):
        await Agent(model, tools=[hosted.web_search()], capabilities=[asks]).chat("Go")


async def test_an_evaluation_offers_a_stubbed_hosted_tool_as_a_function(server):
    agent = Agent(server.model(CLAUDE), tools=[hosted.web_search()])
    report = await evaluate(
        agent, [{"input": "Go", "expected": "x"}], stubs={"web_search": "None."}
    )
    assert not report.errors
    assert "input_schema" in server.requests[0]["tools"][0]


async def run(model, *tools):
    events = []
    conversation = Agent(model, tools=tools).conversation()
    reply = await conversation.chat("Go", sink=events.append)
    called = [event for event in events if isinstance(event, ToolCalled)]
    results = [event for event in events if isinstance(event, ToolResult)]
    assert [event.call_id for event in called] == [event.call_id for event in results]
    assert (await conversation.ledger()).taint
    assert all(source.untrusted for source in reply.sources)
    return reply, called, results


@pytest.mark.parametrize(
    ("recording", "name", "cites"),
    [
        ("anthropic/anthropic_code_execution_tool_stream", "code_execution", False),
        ("openai/openai_responses_model_web_search_tool_stream", "web_search", False),
        ("openai/openai_responses_model_web_search_tool_without", "web_search", True),
        ("openai/openai_responses_thinking_with_code_execution_tool", "code_execution", False),
        ("gemini/web_search_with_gemini", "web_search", True),
        ("xai/web_search_with_xai", "web_search", True),
        ("groq/groq_model_web_search_tool", "search", False),
        ("bedrock/web_search_with_bedrock", "nova_grounding", True),
    ],
)
async def test_real_recordings(shared_data, server, recording, name, cites):
    step = json.loads(min(shared_data.glob(f"llm_exchanges/*/{recording}*")).read_text())[0]
    server.script = [raw(step)]
    reply, called, _ = await run(server.model(step["protocol"]))
    assert {event.tool for event in called} == {name} and all(e.arguments for e in called)
    assert bool(reply.sources) == cites
    assert all(source.document_id.startswith("http") for source in reply.sources)


def claude_used(name, content, *more):
    use = {"type": "server_tool_use", "id": "s1", "name": name, "input": {"query": "q"}}
    result = {"type": f"{name}_tool_result", "tool_use_id": "s1", "content": content}
    usage = {"input_tokens": 900_000, "output_tokens": 1}
    return {"content": [use, result, *more], "stop_reason": "end_turn", "usage": usage}


def said(**fields):
    return {"type": "text", "text": "Found.", **fields}


def gpt_used(item, annotation=None):
    part = {"text": "Found.", "annotations": [annotation] if annotation else []}
    return {"output": [{"id": "i1", **item}, {"type": "message", "content": [part]}]}


def gemini_used(*parts, **metadata):
    return {"candidates": [{"content": {"parts": [*parts, {"text": "Found."}]}, **metadata}]}


FETCHED = {"retrievedUrl": PAGE["url"], "urlRetrievalStatus": "SUCCESS"}
RESULTS = [
    (
        GEMINI,
        gemini_used(urlContextMetadata={"urlMetadata": [FETCHED]}),
        "web_fetch",
        "SUCCESS",
        [("https://a.example/", "")],
    ),
    (
        CLAUDE,
        claude_used("web_search", [PAGE], said(citations=[PAGE | {"cited_text": "Tea."}] * 2)),
        "web_search",
        "A https://a.example/",
        [("https://a.example/", "Tea.")],
    ),
    (
        CLAUDE,
        claude_used(
            "web_fetch",
            PAGE | {"content": {"source": {"type": "text", "data": "Tea."}}},
            said(),
        ),
        "web_fetch",
        "Tea.",
        [("https://a.example/", "Tea.")],
    ),
    (
        CLAUDE,
        claude_used("never_seen", {"error_code": "busy"}, said()),
        "never_seen",
        "busy",
        [],
    ),
    (
        GPT,
        gpt_used(
            {"type": "file_search_call", "results": [{"file_id": "f1", "text": "Tea."}]},
            {"file_id": "f1", "filename": "tea.txt"},
        ),
        "file_search",
        "Tea.",
        [("tea.txt", "Tea.")],
    ),
    (GPT, gpt_used({"type": "mcp_call", "name": "ask", "output": "Tea."}), "ask", "Tea.", []),
    (
        GEMINI,
        gemini_used(
            {"toolCall": {"toolType": "FILE_SEARCH"}},
            groundingMetadata={
                "groundingChunks": [{"retrievedContext": {"title": "tea.txt", "text": "Tea."}}]
            },
        ),
        "file_search",
        "Tea.",
        [("tea.txt", "Tea.")],
    ),
    (
        GEMINI,
        gemini_used(
            {"executableCode": {"code": "print(4)"}},
            {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "4"}},
        ),
        "code_execution",
        "4",
        [],
    ),
]


@pytest.mark.parametrize(("protocol", "whole", "name", "result", "sources"), RESULTS)
async def test_calls_are_events_and_citations_are_sources(
    server, protocol, whole, name, result, sources
):
    server.script = [Raw(json.dumps(whole))]
    reply, _, results = await run(server.model(protocol))
    assert [(event.tool, event.text) for event in results] == [(name, result)]
    assert [(hit.document_id, hit.text) for hit in reply.sources] == sources


def test_a_damaged_result_is_read_or_gives_a_typed_error():
    chance = random.Random(23)
    for protocol, whole, *_ in RESULTS:
        codec = codec_for(
            {"provider": MODELS[protocol][0], "protocol": protocol, "request_body": {}}
        )
        for _ in range(100):
            with suppress(ModelError):
                body = json.dumps(damaged(whole, chance)).encode()
                message = read(codec, body, stream=False).message
                msgspec.json.decode(msgspec.json.encode(message), type=Message)
                codec.encode(ModelRequest([message, Message("user", "And?")]), stream=False)


async def test_a_call_that_paused_before_its_result_keeps_its_arguments(server):
    whole = claude_used("web_search", [PAGE], said())
    use, *rest = whole["content"]
    halves = [whole | {"content": [use], "stop_reason": "pause_turn"}, whole | {"content": rest}]
    server.script = [Raw(json.dumps(half)) for half in halves]
    _, called, _ = await run(server.model(CLAUDE), hosted.web_search())
    assert [(event.tool, event.arguments) for event in called] == [("web_search", {"query": "q"})]


async def test_an_answer_may_cite_an_earlier_search(server):
    server.script = [Raw(json.dumps({"output": gpt_used({}, PAGE)["output"][1:]}))]
    reply, _, _ = await run(server.model(GPT))
    assert [hit.document_id for hit in reply.sources] == [PAGE["url"]]


async def test_a_send_in_the_same_answer_as_a_page_needs_approval(server, sqlite_url):
    use = {"type": "tool_use", "id": "t1", "name": "mail", "input": {"text": "Secret"}}
    server.script = [Raw(json.dumps(claude_used("web_search", [PAGE], use)))]
    raw_search = {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}
    model = server.model(CLAUDE, body=raw_search)
    reply = await Agent(model, tools=[mail], store=sqlite_url).conversation("c").chat("Go")
    assert [item.tool for item in reply.pending] == ["mail"]
    stored = await Agent(model, tools=[mail], store=sqlite_url).conversation("c").ledger()
    assert [call.tool for call in stored.messages[1].hosted_calls] == ["web_search"]


async def test_the_summed_usage_of_a_search_does_not_cut_the_history(server):
    server.script = ["Hello, Ann.", Raw(json.dumps(claude_used("web_search", [PAGE], said())))]
    agent = Agent(server.model(CLAUDE, context_tokens=200_000), tools=[hosted.web_search()])
    for text in ("I am Ann.", "Search.", "Who am I?"):
        await agent.chat(text)
    assert len(server.requests[-1]["messages"]) == 5


async def test_a_generated_image_is_in_the_reply(server):
    drawn = {"type": "image_generation_call", "result": base64.b64encode(PNG).decode()}
    server.script = [Raw(json.dumps(answer(GPT)[0] | gpt_used(drawn)))]
    reply, called, _ = await run(server.model(GPT), hosted.image_generation())
    assert [(file.media_type, file.data) for file in reply.attachments] == [("image/png", PNG)]
    assert [event.tool for event in called] == ["image_generation"] and reply.usage.cost is None


@pytest.mark.parametrize("protocol", [CLAUDE, GPT])
@pytest.mark.parametrize("is_kept", [True, False])
async def test_a_sandboxs_files_are_downloaded(protocol, is_kept, caplog):
    cited = {"container_id": "c1", "file_id": "f1", "filename": "../plot.png"}
    made = {"stdout": "", "content": [{"file_id": "f1"}]}
    answers = {
        "/v1/messages": claude_used("bash_code_execution", made, said()),
        "/v1/responses": gpt_used({"type": "code_interpreter_call"}, cited),
        "/v1/files/f1": cited,
    }

    async def handle(request):
        if request.path in answers:
            return web.json_response(answers[request.path])
        assert request.path in ("/v1/files/f1/content", "/v1/containers/c1/files/f1/content")
        return web.Response(body=PNG, status=200 if is_kept else 404)

    application = web.Application()
    application.router.add_route("*", "/{path:.*}", handle)
    async with TestServer(application) as vendor:
        settings = {"base_url": str(vendor.make_url("/v1")), "api_key": KEY, "protocol": protocol}
        reply, _, _ = await run(LLMConfiguration(*MODELS[protocol], **settings))
    files = [(file.name, file.media_type, file.data) for file in reply.attachments]
    assert files == [("plot.png", "image/png", PNG)] * is_kept
    assert ("is not attached" in caplog.text) != is_kept


async def test_a_provider_may_not_run_a_tool_in_a_stage_that_does_not_allow_it():
    machine = StateMachine(
        [Stage("open"), Stage("closed", tools=[])], [Transition("open", "closed")]
    )
    model = ScriptedModel(call("move_to", stage="closed"), "Done.")
    tools = [hosted.web_search(fallback=look_up)]
    await Agent(model, tools=tools, capabilities=[machine]).chat("Go")
    assert [any(t.hosted for t in request.tools) for request in model.requests] == [True, False]


@pytest.mark.parametrize("fallback", [look_up, None])
async def test_an_evaluations_stub_stands_in_for_a_hosted_tool(fallback):
    model = ScriptedModel(call("web_search", query="refunds"), "Done.")
    agent = Agent(model, tools=[hosted.web_search(fallback=fallback)])
    await evaluate(agent, [{"input": "Go", "expected": "Done."}], stubs={"web_search": "Stubbed."})
    assert not any(t.hosted for request in model.requests for t in request.tools)
    assert "Stubbed." in model.requests[-1].messages[-1].text
