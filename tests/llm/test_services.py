"""Embeddings, speech and the plain client."""

import base64
import io
import json
import wave

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from retinue import ConfigurationError, LLMConfiguration, ModelError, OutputError, Retry, TextDelta
from retinue.core.plugins import load_plugin
from retinue.llm import LLM, Embeddings, HostedSpeech
from tests.llm.wire import KEY
from tests.support.provider import Raw, error

QUICK = Retry(retries=1, delay=0.001)


def vectors(request):
    if "input" in request:
        data = [{"index": n, "embedding": [int(text)]} for n, text in enumerate(request["input"])]
        return Raw(json.dumps({"data": data[::-1]}))
    if "inputText" in request:
        return Raw(json.dumps({"embedding": [int(request["inputText"])]}))
    if "texts" in request:
        return Raw(json.dumps({"embeddings": {"float": [[int(t)] for t in request["texts"]]}}))
    texts = [item["content"]["parts"][0]["text"] for item in request["requests"]]
    return Raw(json.dumps({"embeddings": [{"values": [int(text)]} for text in texts]}))


@pytest.mark.parametrize(
    ("provider", "as_query"),
    [("openai", '"dimensions": 1'), ("gemini", "RETRIEVAL_QUERY"), ("cohere", "search_query")],
)
async def test_embeddings_come_in_order_through_batches_and_retries(server, provider, as_query):
    server.script, server.default = [error(500, "Oops")], vectors
    model = LLMConfiguration(provider, "", base_url=server.root, api_key=KEY)
    embedder = Embeddings(model, dimensions=1, retry=QUICK)
    assert await embedder.embed([str(n) for n in range(600)]) == [[n] for n in range(600)]
    assert len(server.requests) > 3 and await embedder.embed([]) == []
    await embedder.embed(["1"], query=True)
    assert as_query in json.dumps(server.requests[-1])
    for server.default in (Raw("<html>"), vectors):
        server.script = [Raw('{"data": [], "embeddings": []}')] * 2
        with pytest.raises(ModelError):
            await embedder.embed(["1"])


@pytest.mark.parametrize(
    ("model", "end", "requests"),
    [
        ("bedrock:", "/model/amazon.titan-embed-text-v2%3A0/invoke", 5),
        ("bedrock:us.cohere.embed-v4:0", "/model/us.cohere.embed-v4%3A0/invoke", 1),
        ("vertex:", "/publishers/google/models/gemini-embedding-001:batchEmbedContents", 1),
    ],
)
async def test_embeddings_on_clouds(server, model, end, requests):
    server.default = vectors
    embedder = Embeddings(LLMConfiguration.parse(model, base_url=server.root, api_key=KEY))
    assert await embedder.embed(list("01234")) == [[n] for n in range(5)]
    assert [path[-len(end) :] for path in server.paths] == [end] * requests
    assert '"model"' not in json.dumps(server.requests)


async def test_the_plug_ins_take_a_models_name(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert load_plugin("embedders", "openai")("e").name == "openai:e"
    server.default = Raw(b"ID3", content_type="audio/mpeg")
    assert await load_plugin("speech", "openai")("tts-1").speak("Hi") == (b"ID3", "audio/mpeg")
    assert server.requests == [{"model": "tts-1", "input": "Hi", "voice": "alloy"}]
    server.default = Raw("<html>Log in</html>", content_type="text/html")
    with pytest.raises(ModelError):
        await HostedSpeech("openai").speak("Hi")


async def test_a_speech_error_names_the_model_that_was_asked(server):
    server.default = Raw('{"error": {"code": "model_not_found", "message": "No."}}', 404)
    # A retired model that only listens must not be blamed for a failure to speak.
    speech = HostedSpeech(server.model("openai_chat", model="gpt-5-mini"), speech_model="voice-1")
    with pytest.raises(ModelError, match=r"^openai:voice-1 answered 404"):
        await speech.speak("Hi")
    speech = HostedSpeech(server.model("openai_chat", model=""), speech_model="gpt-5-mini")
    with pytest.raises(ModelError, match=r"^openai:gpt-5-mini was retired on 2026-12-11"):
        await speech.speak("Hi")


async def test_transcription_is_a_form_that_a_server_can_read():
    async def transcribe(request):
        form = await request.post()
        heard = (form["model"], form["language"], form["file"].filename, form["file"].file.read())
        return web.json_response({"text": repr(heard)})

    application = web.Application()
    application.router.add_post("/v1/audio/transcriptions", transcribe)
    async with TestServer(application) as running:
        url = str(running.make_url("/v1"))
        model = LLMConfiguration("groq", "w", base_url=url, api_key=KEY, body={"language": "nb"})
        text = await HostedSpeech(model).transcribe(b"\r\n--\x00", "audio/ogg; codecs=opus")
    assert text == repr(("w", "nb", "audio.ogg", b"\r\n--\x00"))


async def test_gemini_listens_and_speaks(server):
    sound = {"mimeType": "audio/L16;rate=16000", "data": base64.b64encode(b"\1\0\2\0").decode()}
    spoken = {"candidates": [{"content": {"parts": [{"inlineData": sound}]}}]}
    server.script = ["Hello\n", Raw(json.dumps(spoken))]
    speech = HostedSpeech(server.model("gemini"))
    assert await speech.transcribe(b"RIFF", "audio/wav") == "Hello"
    audio, media_type = await speech.speak("Hi")
    with wave.open(io.BytesIO(audio)) as file:
        assert (media_type, file.getframerate(), file.getnframes()) == ("audio/wav", 16_000, 2)
    server.check_requests()


async def test_the_plain_client(server):
    llm = LLM(server.model("anthropic_messages"), system="Be brief.")
    assert llm.complete_sync([{"role": "user", "content": "Go"}]).text == "OK."
    async with llm.stream("Go") as stream:
        assert TextDelta("OK.") in [event async for event in stream]
    assert stream.response.usage.output_tokens == 10
    server.script = ["Three", '{"value": [1, 2]}']
    assert await llm.extract(list[int], "Count") == [1, 2]
    with pytest.raises(OutputError):
        await llm.extract(int, "Count")
    with pytest.raises(ConfigurationError):
        await llm.complete([])
    server.check_requests()
    server.default = error(401, "No")
    with pytest.raises(ModelError):
        async with llm.stream("Go") as stream:
            [event async for event in stream]
