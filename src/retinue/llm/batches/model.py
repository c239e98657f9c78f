"""A model whose calls go through its provider's batch API."""

import os
import threading
from pathlib import Path

from msgspec import structs

from retinue import ConfigurationError, LLMConfiguration, ModelRequest, Usage
from retinue._support.runtime import LoopLocal, in_thread
from retinue.core.text import digest
from retinue.llm.batches.apis import APIS
from retinue.llm.batches.queue import BatchQueue
from retinue.llm.batches.receipts import Receipts
from retinue.llm.catalogue import Extras
from retinue.llm.client import HTTPModel
from retinue.llm.providers import row_for


class Batched(HTTPModel):
    """Sends the calls that wait at one time as one batch. Each returns when that batch ends.

    Args:
        model: One of OpenAI, Anthropic or Gemini.
        state: A folder for this job. A request that an earlier run with the same folder has sent
            gets the answer from that run's batch, and is not paid for again.
        gather: A batch is sent once no call has joined it for this many seconds.
        poll: Seconds between two questions about a running batch.
    """

    def __init__(
        self,
        model: str | LLMConfiguration,
        *,
        state: str | os.PathLike[str],
        gather: float = 2,
        poll: float = 30,
    ) -> None:
        configuration = LLMConfiguration.parse(model) if isinstance(model, str) else model
        if not isinstance(configuration, LLMConfiguration):
            raise ConfigurationError("Batched takes one model's name or its LLMConfiguration.")
        row = row_for(configuration)
        if row.name not in APIS or (row.name != "openai" and row.protocol == "openai_chat"):
            raise ConfigurationError(
                f"Batches work with {', '.join(APIS)} in their own protocols, and not with "
                f"{row.name} over {row.protocol}."
            )
        if gather < 0 or poll <= 0:
            raise ConfigurationError("Batched needs a positive number of seconds to wait.")
        super().__init__(configuration, row)
        api = APIS[row.name](self._endpoint, self._paths[False])
        self._receipts = receipts = Receipts(Path(state))
        self._queues = LoopLocal(lambda: BatchQueue(api, receipts, gather, poll), BatchQueue.close)
        self._loading = threading.Lock()
        self._is_loaded = False

    def __repr__(self) -> str:
        return f"Batched({self.profile.name!r})"

    async def close(self) -> None:
        """Stop asking about batches, unless another agent that shares this model still waits."""
        queue = await self._queues.get()
        if not queue.callers:
            await queue.close()

    def _load(self) -> None:
        with self._loading:
            if not self._is_loaded:
                self._receipts.load()
                self._is_loaded = True

    async def _send(self, request: ModelRequest, *, stream: bool) -> bytes:
        if not self._is_loaded:
            await in_thread(self._load)
        # A conversation's key differs from run to run, and must not hide that a request is equal.
        request = structs.replace(request, conversation="")
        body = self._endpoint.encode(self._codec.encode(request, stream=False))
        key = digest(str(self._endpoint.url(self._paths[False])), body.decode())
        return await (await self._queues.get()).answer(key, body)

    def _priced(self, usage: Usage, extras: Extras | None) -> Usage:
        return super()._priced(usage, structs.replace(extras or Extras(), tier="batch"))
