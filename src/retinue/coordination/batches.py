"""Running one agent or workflow over many inputs.

A batch stores nothing of its own. Each input is one message in a conversation that is named for the
input's content, so the core's guarantees are the batch's: a finished input gives its stored reply,
an unfinished one goes on where it was, and two live runs never work on one input at once.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar, Unpack, overload

import msgspec

from retinue import (
    Agent,
    Attachment,
    AuthenticationError,
    ConfigurationError,
    Pending,
    RetinueError,
    StoreError,
    UnknownModel,
    Usage,
    User,
)
from retinue._support.progress import progress_bar
from retinue._support.runtime import call_hook_safely, run_all, run_sync
from retinue.coordination.checks import check_count
from retinue.coordination.workflows.workflow import WorkflowAgent, WorkflowConversation
from retinue.core.agent import RunOptions
from retinue.core.text import digest
from retinue.core.tools import stable_value

In = TypeVar("In")
T = TypeVar("T")

_MESSAGE_ID = "input"
_MAX_PUT_ASIDE = 10_000
# These would fail every other input too.
_FATAL = (StoreError, AuthenticationError, UnknownModel)


@dataclass(frozen=True, slots=True)
class BatchResult(Generic[T]):
    """What became of one input.

    Attributes:
        position: That of the input, from 0.
        conversation_id: Where to read its history and answer what it waits for. Empty if the input
            could not be sent.
        output: Once it is done: its typed output, or else its text.
        tokens: Those of all attempts at it, in this run and in earlier ones.
        cost: US dollars for the same. None if a model's price is unknown.
    """

    position: int
    conversation_id: str
    status: Literal["done", "waiting", "failed"]
    output: T = None  # type: ignore[assignment]
    pending: tuple[Pending, ...] = ()
    error: str = ""
    tokens: int = 0
    cost: float | None = 0.0


@dataclass
class BatchReport(Generic[T]):
    """The state of every input, whichever run of the batch has worked on it.

    Attributes:
        done: How many inputs are done.
        results: Those inputs in order, unless `on_result` has taken them.
        waiting: The inputs that wait for a person, a timer or a signal.
        cost: US dollars for all inputs, failed attempts included. None if a price is unknown.
    """

    done: int = 0
    results: list[BatchResult[T]] = field(default_factory=list, repr=False)
    failures: list[BatchResult[T]] = field(default_factory=list)
    waiting: list[BatchResult[T]] = field(default_factory=list)
    tokens: int = 0
    cost: float | None = 0.0

    def __str__(self) -> str:
        cost = "an unknown cost" if self.cost is None else f"${self.cost:,.4f}"
        return (
            f"{self.done:,} done, {len(self.failures):,} failed, {len(self.waiting):,} waiting. "
            f"{self.tokens:,} tokens, {cost}."
        )


class BatchOptions(RunOptions, total=False):
    """The keywords of `run_batch`: those of any turn, which apply to each input, and these.

    Attributes:
        concurrency: How many inputs are worked on at once. The default is 16.
        on_result: Gets each `BatchResult` as it comes. The report then keeps none that is done.
        progress: Show a bar on standard error.
        total: The number of inputs, for the bar, where they have no `len`.
        user: Who sends the inputs.
        untrusted: Names their source, if they are not that user's own words.
    """

    concurrency: int
    on_result: Callable[[BatchResult[Any]], Any] | None
    progress: bool
    total: int | None
    user: User | str | None
    untrusted: str


@overload
async def run_batch(  # type: ignore[overload-overlap]
    agent: WorkflowAgent[In, T], inputs: Iterable[In], *, name: str, **options: Unpack[BatchOptions]
) -> BatchReport[T]: ...
@overload
async def run_batch(
    agent: Agent,
    inputs: Iterable[Any],
    *,
    name: str,
    output: type[T],
    **options: Unpack[BatchOptions],
) -> BatchReport[T]: ...
@overload
async def run_batch(
    agent: Agent, inputs: Iterable[Any], *, name: str, **options: Unpack[BatchOptions]
) -> BatchReport[str]: ...
async def run_batch(
    agent: Agent, inputs: Iterable[Any], *, name: str, output: Any = None, **options: Any
) -> BatchReport[Any]:
    """Give each input to the agent, in a conversation of its own, and report on them all.

    Run again under the same `name`, it does only what is left: inputs that are new, have changed,
    have failed or were interrupted.
    """
    if unknown := options.keys() - BatchOptions.__optional_keys__:
        raise ConfigurationError(f"A batch has no option {', '.join(sorted(unknown))}.")
    if isinstance(inputs, str | bytes | Mapping):
        raise ConfigurationError("A batch takes a list of inputs, or a generator of them.")
    if not (isinstance(name, str) and name):
        raise ConfigurationError("A batch needs a name, by which a later run finds its work.")
    concurrency = check_count("concurrency", options.pop("concurrency", 16))
    total = options.pop("total", None) or (len(inputs) if isinstance(inputs, Sized) else None)
    on_result = options.pop("on_result", None)
    if output is not None and isinstance(agent, WorkflowAgent):
        raise ConfigurationError("A workflow gives the output that it declares. Leave out output=.")
    if output not in (None, str):
        options["output"] = output
    tasks = _tasks(agent, name, options.get("user"), inputs)
    with progress_bar(name, shown=options.pop("progress", False)) as show:
        batch = _Batch(agent, options, on_result, lambda done: show(done, total))
        return await batch.run(tasks, min(concurrency, total or concurrency))


def run_batch_sync(
    agent: Agent,
    inputs: Iterable[Any],
    *,
    name: str,
    output: Any = None,
    **options: Unpack[BatchOptions],
) -> BatchReport[Any]:
    """`run_batch`, for code that is not async."""
    return run_sync(run_batch(agent, inputs, name=name, output=output, **options))


class _Task(NamedTuple):
    position: int
    conversation_id: str
    input: Any


_Tasks: TypeAlias = Iterator[_Task | BatchResult[Any]]
"""An input that cannot be sent has its failure in place of a task."""


def _tasks(agent: Agent, name: str, user: User | str | None, inputs: Iterable[Any]) -> _Tasks:
    """An id owes nothing to its input's position, so adding a line repeats no other input."""
    sender = (User(user) if isinstance(user, str) else user).key if user else ""
    seen: Counter[str] = Counter()
    for position, given in enumerate(inputs):
        try:
            plain = stable_value(given)
            if isinstance(agent, WorkflowAgent):
                content = digest(sender, agent.name_of(plain))
            elif _holds_attachment(given):
                raise ValueError("A batch sends text and JSON, so an input can hold no attachment.")
            else:
                if not isinstance(plain, str):
                    plain = msgspec.json.encode(plain, order="sorted").decode()
                content = digest(sender, plain)
        except (ValueError, TypeError) as error:
            yield BatchResult(position, "", "failed", error=str(error))
        else:
            seen[content] += 1
            yield _Task(position, f"{name}.{content}.{seen[content]}", plain)


def _holds_attachment(value: Any) -> bool:
    if is_dataclass(value):
        value = [getattr(value, each.name) for each in fields(value)]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(_holds_attachment, value))
    return isinstance(value, Attachment)


@dataclass
class _Batch:
    """One run of a batch."""

    agent: Agent
    options: dict[str, Any]
    on_result: Callable[[BatchResult[Any]], Any] | None
    show: Callable[[int], None]
    report: BatchReport[Any] = field(default_factory=BatchReport)
    put_aside: deque[_Task] = field(default_factory=deque)
    error: Exception | None = None

    async def run(self, tasks: _Tasks, concurrency: int) -> BatchReport[Any]:
        self.show(0)
        await run_all(self._work(tasks) for _ in range(concurrency))
        if self.error is not None:
            raise self.error
        report = self.report
        for results in (report.results, report.failures, report.waiting):
            results.sort(key=lambda result: result.position)
        return report

    async def _work(self, tasks: _Tasks) -> None:
        """An error lets the other inputs finish, since stopping a write leaves it in doubt."""
        try:
            while self.error is None and (task := next(tasks, None)) is not None:
                if isinstance(task, BatchResult):
                    await self._record(task)
                else:
                    await self._begin(task)
            while self.error is None and self.put_aside:
                await self._record(await self._attempt(self.put_aside.popleft(), is_new=False))
        except Exception as error:
            self.error = self.error or error

    async def _begin(self, task: _Task) -> None:
        conversation = self.agent.conversation(task.conversation_id)
        stored = await conversation.store.read(conversation.key)
        if stored is not None and stored.held and len(self.put_aside) < _MAX_PUT_ASIDE:
            # Its holder may be dead or alive. By the end, the hold has run out or the work is done.
            self.put_aside.append(task)
        else:
            await self._record(await self._attempt(task, is_new=stored is None))

    async def _attempt(self, task: _Task, *, is_new: bool) -> BatchResult[Any]:
        position, id, input = task
        conversation = self.agent.conversation(id)
        try:
            if isinstance(conversation, WorkflowConversation):
                reply = await conversation.start(input, **self.options)
                output = reply.output
            else:
                reply = await conversation.chat(input, message_id=_MESSAGE_ID, **self.options)
                output = reply.output if "output" in self.options else reply.text
        except _FATAL:
            raise
        except RetinueError as error:
            spent = _spent(await self.agent.conversations.usage(id))
            return BatchResult(position, id, "failed", error=str(error), **spent)
        is_whole = is_new and not reply.repeated
        spent = _spent(reply.usage if is_whole else await self.agent.conversations.usage(id))
        if reply.pending or reply.paused:
            return BatchResult(position, id, "waiting", pending=tuple(reply.pending), **spent)
        return BatchResult(position, id, "done", output, **spent)

    async def _record(self, result: BatchResult[Any]) -> None:
        report = self.report
        report.tokens += result.tokens
        is_priced = report.cost is not None and result.cost is not None
        report.cost = (report.cost or 0.0) + (result.cost or 0.0) if is_priced else None
        if result.status == "done":
            report.done += 1
            if self.on_result is None:
                report.results.append(result)
        else:
            (report.failures if result.status == "failed" else report.waiting).append(result)
        self.show(report.done + len(report.failures) + len(report.waiting))
        if self.on_result is not None:
            await call_hook_safely(self.on_result, result)
        # A model and a store in memory never suspend, and would keep a cancellation waiting.
        await asyncio.sleep(0)


def _spent(usage: Usage) -> dict[str, Any]:
    return {"tokens": usage.total_tokens, "cost": usage.cost}
