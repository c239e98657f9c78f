"""A model behind HTTP. All that differs between protocols is in the codec."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

import aiohttp
import msgspec
from msgspec import structs

from retinue import (
    InvalidRequest,
    LLMConfiguration,
    ModelProfile,
    ModelRequest,
    ModelResponse,
    Sink,
    Usage,
)
from retinue.core.net import http
from retinue.llm import catalogue
from retinue.llm.attachments import with_readable_files
from retinue.llm.catalogue import Extras
from retinue.llm.codecs import codec_class
from retinue.llm.codecs.reader import Reader
from retinue.llm.endpoint import FAILURES, Endpoint
from retinue.llm.failures import refuses_attachment, refuses_reasoning
from retinue.llm.provider import Provider
from retinue.llm.refusals import (
    earlier_attachments,
    in_its_epoch,
    opening_epoch,
    unsigned,
    without_attachments,
)

_LINGER_SECONDS = 1
_MAX_REFUSED = 10_000
_LONG_UPLOAD_BYTES = 2**18

# A response whose body is still to be read, or a whole body.
_Answer = aiohttp.ClientResponse | bytes


class HTTPModel:
    """The `Model` that calls a provider over HTTP.

    Give it a `Provider` of your own to reach one that Retinue does not list.
    """

    def __init__(self, configuration: LLMConfiguration, provider: Provider) -> None:
        self._provider = provider
        self._codec = codec = codec_class(provider.protocol)(configuration, provider)
        self._endpoint = Endpoint(configuration, provider, codec.headers())
        self._refused: set[str] = set()
        self._paths = {stream: codec.path(stream=stream) for stream in (False, True)}
        self.profile = ModelProfile(
            codec.name,
            configuration.context_tokens or catalogue.context_tokens(codec.name),
            codec.schema_with_tools,
            configuration.tool_rounds,
            configuration.price,
            configuration.max_tokens,
        )

    def __repr__(self) -> str:
        return f"HTTPModel({self.profile.name!r})"

    def preview(self, request: ModelRequest) -> dict[str, Any]:
        """The body that `complete` would send."""
        request = self._codec.adapted(self._acceptable(request))
        body = self._codec.encode(request, stream=self._codec.streams(request, wanted=False))
        return msgspec.json.decode(self._endpoint.encode(body), type=dict)

    async def complete(self, request: ModelRequest, sink: Sink | None = None) -> ModelResponse:
        request = self._acceptable(await with_readable_files(request, self._codec))
        try:
            return await self._exchange(request, sink)
        except InvalidRequest as error:
            return await self._without_the_cause(error, request, sink)

    def _acceptable(self, request: ModelRequest) -> ModelRequest:
        """A request without what its provider has refused before."""
        request = in_its_epoch(request)
        return without_attachments(request, self._refused) if self._refused else request

    async def _without_the_cause(
        self, error: InvalidRequest, request: ModelRequest, sink: Sink | None
    ) -> ModelResponse:
        """Ask again if an earlier message may be why, since it would fail every later turn too."""
        if refuses_reasoning(error):
            # Another key, or an edited history, voids signed reasoning for good.
            changed, suspects = unsigned(request), set()
        else:
            suspects = earlier_attachments(request) if refuses_attachment(error) else set()
            changed = unsigned(without_attachments(request, suspects)) if suspects else request
        if list(changed.messages) == list(request.messages):
            raise error
        response = await self._exchange(changed, sink)
        if len(self._refused) > _MAX_REFUSED:
            self._refused.clear()
        self._refused |= suspects
        return opening_epoch(response)

    def _priced(self, usage: Usage, extras: Extras | None) -> Usage:
        """A usage with its cost, where its four counts and the catalogue would not give that."""
        price = self.profile.price
        is_special = usage.billed is None and (extras or self._provider.hourly_prices)
        return catalogue.priced(usage, extras, price) if price or is_special else usage

    async def _exchange(self, request: ModelRequest, sink: Sink | None) -> ModelResponse:
        codec = self._codec
        adapted = codec.adapted(request)
        stream = codec.streams(adapted, wanted=sink is not None)
        reader = None
        try:
            answer = await self._send(adapted, stream=stream)
            # It is made only now, since thousands of calls may be waiting at once.
            reader = codec.reader(adapted, sink)
            response = codec.restored(await self._read(answer, reader, stream=stream), request)
        except FAILURES as problem:
            error = self._endpoint.error(problem)
            # What the provider reported before its answer failed is billed all the same.
            if reader is not None and (usage := reader.usage()).total_tokens:
                error.usage = self._priced(usage, reader.extras())
            raise error from None
        if reader.findings is not None and reader.findings.files:
            from retinue.llm.downloads import with_files

            response = await with_files(response, reader.findings.files, self._endpoint)
        usage = self._priced(response.usage, reader.extras())
        return response if usage is response.usage else structs.replace(response, usage=usage)

    def _send(self, request: ModelRequest, *, stream: bool) -> Awaitable[_Answer]:
        body = self._endpoint.encode(self._codec.encode(request, stream=stream))
        # aiohttp's own timer is slower, but it starts only when a long upload has ended.
        watched = stream or len(body) < _LONG_UPLOAD_BYTES
        return self._endpoint.send(self._paths[stream], body, watched=watched)

    async def _read(self, answer: _Answer, reader: Reader, *, stream: bool) -> ModelResponse:
        if isinstance(answer, bytes):
            return reader.read_whole(answer)
        async with answer:
            with http.Watchdog(answer, self._endpoint.timeout):
                # Servers stream when not asked to, and the other way round.
                form = answer.headers.get("Content-Type", "")
                if "stream" not in form and (not stream or "json" in form or "html" in form):
                    return reader.read_whole(await http.read_body(answer))
                return await self._read_stream(answer.content, reader)

    async def _read_stream(self, content: aiohttp.StreamReader, reader: Reader) -> ModelResponse:
        framing = self._codec.framing()
        while chunk := await content.readany():
            reader.feed(framing.feed(chunk))
            if reader.done:
                break
            if content.total_bytes > http.MAX_BODY_BYTES:
                raise http.too_large(http.MAX_BODY_BYTES)
        if reader.done and not content.at_eof():
            # The end is worth a short wait: it keeps the connection, and may hold the usage.
            with suppress(*http.NETWORK_ERRORS):
                async with asyncio.timeout(_LINGER_SECONDS):
                    while chunk := await content.readany():
                        reader.feed(framing.feed(chunk))
        reader.feed(framing.finish())
        return reader.finish()
