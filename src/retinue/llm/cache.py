"""A cache of whole answers, in this process's memory."""

import hashlib
import logging
import math
import threading
import time
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from operator import mul
from typing import Literal

from msgspec import Struct

from retinue import (
    ConfigurationError,
    Message,
    ModelError,
    ModelRequest,
    ModelResponse,
    Sink,
    Usage,
)
from retinue._support.resilience import require_positive
from retinue._support.runtime import in_thread
from retinue.core.knowledge import Embedder
from retinue.core.models import ModelLike
from retinue.core.text import encode_json
from retinue.llm.codecs.reader import replay
from retinue.llm.embeddings import resolve_embedder
from retinue.llm.routing.composite import Composite

logger = logging.getLogger("retinue")

Scope = Literal["user", "conversation", "everyone"]
_SIMILARITY = 0.95


class _Entry(Struct, frozen=True):
    context: bytes
    message: Message
    expires_at: float
    vector: Sequence[float] | None


class Cached(Composite):
    """Answers a repeated request without calling the model. Only finished text answers are kept.

    Args:
        ttl: Seconds for which an answer is kept.
        max_entries: The most answers. The one that was used longest ago goes first.
        scope: Who may get an answer again. `user` means the conversation, where no user is given.
        embedder: With one, a last message that is near enough counts as the same. All that comes
            before it must still be equal.
        similarity: The least cosine that is near enough.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        ttl: float = 3_600,
        max_entries: int = 1_000,
        scope: Scope = "user",
        embedder: Embedder | str | None = None,
        similarity: float = _SIMILARITY,
    ) -> None:
        require_positive(ttl=ttl, max_entries=max_entries, similarity=similarity)
        if scope not in ("user", "conversation", "everyone"):
            raise ConfigurationError(f"The scope {scope!r} is not user, conversation or everyone.")
        if similarity > 1 or (similarity != _SIMILARITY and embedder is None):
            raise ConfigurationError("`similarity` is at most 1, and needs an `embedder`.")
        super().__init__([model])
        self._ttl = ttl
        self._max_entries = max_entries
        self._scope = scope
        self._embedder = resolve_embedder(embedder) if isinstance(embedder, str) else embedder
        self._similarity = similarity
        self._entries: OrderedDict[bytes, _Entry] = OrderedDict()
        self._lock = threading.Lock()
        self.hits = self.misses = 0

    def clear(self) -> None:
        """Forget every answer."""
        with self._lock:
            self._entries.clear()

    async def complete(self, request: ModelRequest, sink: Sink | None = None) -> ModelResponse:
        context = self._context(request)
        key = context + _hashed(request.messages[-1:])
        message = None if request.fresh else self._used(key)
        vector = None if message else await self._vector(request)
        if vector is not None and not request.fresh:
            message = self._used(await in_thread(self._nearest, context, vector))
        if message is not None:
            self.hits += 1
            if sink is not None:
                replay(message, sink)
            return ModelResponse(message, Usage(model=self.profile.name, billed=0.0))
        self.misses += 1
        response = await self.models[0].complete(request, sink)
        answer = response.message
        if response.stop_reason == "stop" and answer.text and not answer.tool_calls:
            # Its signed reasoning belongs to the prompt that it was written for.
            self._keep(
                key, _Entry(context, answer.in_new_epoch(), time.monotonic() + self._ttl, vector)
            )
        return response

    def _context(self, request: ModelRequest) -> bytes:
        """Names the scope, and all of a request but its last message."""
        owner: tuple[str, ...] = (request.user, request.conversation)
        if self._scope == "everyone":
            owner = ()
        elif self._scope == "user" and request.user:
            owner = (request.user,)
        asked = (request.system, request.tools, request.tool_choice, request.output_schema)
        settings = (request.temperature, request.max_tokens)
        return _hashed(request.messages[:-1], owner, asked, settings)

    async def _vector(self, request: ModelRequest) -> Sequence[float] | None:
        last = request.messages[-1] if request.messages else None
        if self._embedder is None or last is None or last.role != "user":
            return None
        if last.kind or last.attachments or not last.text.strip():
            return None
        try:
            (vector,) = await self._embedder.embed([last.text], query=True)
        except ModelError as error:
            logger.warning("The cache could not compare by meaning: %s", error)
            return None
        length = math.hypot(*vector)
        return array("f", [value / length for value in vector]) if length else None

    def _nearest(self, context: bytes, vector: Sequence[float]) -> bytes:
        with self._lock:
            entries = list(self._entries.items())
        now = time.monotonic()
        scored = [
            (sum(map(mul, vector, entry.vector)), key)
            for key, entry in entries
            if entry.context == context and entry.vector is not None and entry.expires_at > now
        ]
        similarity, key = max(scored, default=(0.0, b""))
        return key if similarity >= self._similarity else b""

    def _used(self, key: bytes) -> Message | None:
        with self._lock:
            entry = self._entries.pop(key, None)
            if entry is None or entry.expires_at <= time.monotonic():
                return None
            self._entries[key] = entry
            return entry.message

    def _keep(self, key: bytes, entry: _Entry) -> None:
        with self._lock:
            self._entries[key] = entry
            while len(self._entries) > self._max_entries:
                self._entries.popitem(last=False)


def _hashed(messages: Sequence[Message], *rest: object) -> bytes:
    """Call ids and signatures are left out: they differ where nothing else does."""
    said = [
        (
            message.role,
            message.text,
            message.is_error,
            [(call.name, call.arguments) for call in message.tool_calls],
            [(item.blob and item.blob.digest, item.url, item.name) for item in message.attachments],
        )
        for message in messages
    ]
    return hashlib.sha256(encode_json([said, rest])).digest()
