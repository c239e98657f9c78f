"""Gathering the requests that wait at one time into a batch, and waiting for its results."""

import asyncio
import logging
from collections.abc import Coroutine
from functools import partial
from typing import Any, TypeVar

from retinue import ModelError
from retinue._support.runtime import in_thread
from retinue.core.models import retrying
from retinue.llm.batches.apis import BatchAPI, BatchRefused, Results
from retinue.llm.batches.receipts import Receipts, Slot

T = TypeVar("T")

logger = logging.getLogger("retinue")

# Providers take more, but the results of a batch are read into memory at once.
_MAX_REQUESTS = 10_000
# A steady trickle of requests must not hold back the first of them for ever.
_MAX_EXTENSIONS = 30
_MAX_FAILED_POLLS = 100


class _Draft:
    """A batch that is still taking requests. `started` gives its id, or why there is none."""

    started: "asyncio.Task[str | ModelError]"

    def __init__(self) -> None:
        self.bodies: dict[str, bytes] = {}
        self.size = 0
        self.count = 0


class BatchQueue:
    """One event loop's batches. Their tasks outlive any one caller, and give errors as results."""

    def __init__(self, api: BatchAPI, receipts: Receipts, gather: float, poll: float) -> None:
        self.callers = 0
        self._api = api
        self._receipts = receipts
        self._gather = gather
        self._poll = poll
        self._draft: _Draft | None = None
        self._watched: dict[str, asyncio.Task[Results | ModelError]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def answer(self, key: str, body: bytes) -> bytes:
        """The body of the answer to a request with this digest."""
        self.callers += 1
        try:
            while slot := self._receipts.take(key):
                # What failed in an earlier run, or is too old to be kept, is sent again.
                if isinstance(result := await self._collect(slot), bytes):
                    return result
            result = await self._collect(await self._submit(key, body))
        finally:
            self.callers -= 1
        if isinstance(result, ModelError):
            raise result
        return result

    async def close(self) -> None:
        """Stop waiting. Batches that have started go on at the provider."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._draft = None
        self._watched.clear()

    async def _submit(self, key: str, body: bytes) -> Slot:
        draft = self._draft
        is_full = draft and (
            draft.count >= _MAX_REQUESTS or draft.size + len(body) > self._api.max_bytes
        )
        if draft is None or is_full:
            draft = self._draft = _Draft()
            draft.started = self._run(self._start(draft))
        name = f"{key}-{draft.count}"
        draft.bodies[name] = body
        draft.size += len(body)
        draft.count += 1
        try:
            batch = await asyncio.shield(draft.started)
        finally:
            # A request whose caller has left by the time that the batch is sent stays out of it.
            del draft.bodies[name]
        if isinstance(batch, ModelError):
            raise _copy(batch)
        return Slot(batch, name)

    async def _start(self, draft: _Draft) -> str | ModelError:
        for _ in range(_MAX_EXTENSIONS):
            count = draft.count
            await asyncio.sleep(self._gather)
            if draft.count == count:
                break
        if self._draft is draft:
            self._draft = None
        if not (bodies := dict(draft.bodies)):
            return ""
        try:
            batch = await retrying(partial(self._api.start, bodies))
        except ModelError as error:
            return error
        logger.info("Started the batch %s of %d requests.", batch, len(bodies))
        try:
            await in_thread(self._receipts.write, batch, bodies)
        except OSError as error:
            logger.warning("The batch %s could not be resumed after a crash: %s", batch, error)
        return batch

    async def _collect(self, slot: Slot) -> bytes | ModelError:
        """A request's answer or its own error. It raises if the batch's fate is unknown."""
        if slot.batch not in self._watched:
            self._watched[slot.batch] = self._run(self._watch(slot.batch))
        try:
            results = await asyncio.shield(self._watched[slot.batch])
            if isinstance(results, ModelError) and not _is_over(results):
                self._watched.pop(slot.batch, None)
                raise ModelError(f"Run this again to go on with the batch {slot.batch}. {results}")
        except BaseException:
            self._receipts.give_back(slot)
            raise
        if isinstance(results, ModelError):
            return _copy(results)
        unanswered = f"The batch {slot.batch} expired or was cancelled before this request ran."
        return results.pop(slot.name, ModelError(unanswered))

    async def _watch(self, batch: str) -> Results | ModelError:
        failures = 0
        while True:
            try:
                if (results := await self._api.results(batch)) is not None:
                    return results
                failures = 0
            except ModelError as error:
                failures += 1
                if not error.retryable or failures >= _MAX_FAILED_POLLS:
                    return error
            await asyncio.sleep(self._poll)

    def _run(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _is_over(error: ModelError) -> bool:
    """Whether a batch will never have results, as opposed to our being unable to ask for them."""
    return isinstance(error, BatchRefused) or error.status == 404


def _copy(error: ModelError) -> ModelError:
    """An error of its own for each caller, since each adds its usage and its traceback."""
    return type(error)(str(error), status=error.status, retry_after=error.retry_after)
