"""Running one case on what is evaluated: an agent, a retriever or a function."""

import time
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any

import msgspec
from msgspec import structs

from retinue import (
    Agent,
    ConfigurationError,
    Conversation,
    Hit,
    Message,
    Middleware,
    Reply,
    Setup,
    ToolCalled,
    Turn,
    Usage,
    User,
)
from retinue._support.runtime import call_anywhere
from retinue.core.agent import ChatOptions
from retinue.core.knowledge import Retriever
from retinue.core.models import ToolDeclaration
from retinue.core.turn import family_of
from retinue.evaluation.answers import as_text
from retinue.evaluation.dry_run import (
    Attempt,
    DryRun,
    check_tool_names,
    current_attempt,
    watch_turn,
)
from retinue.evaluation.judges import SimulatedUser
from retinue.quality.scoring import Case, RecordedDecision, Trial

RETRIEVED = 100


class AgentTarget:
    """Gives each case a new conversation, in a store that the agent's users never see."""

    def __init__(
        self, agent: Agent, dry_run: DryRun, user: SimulatedUser | None, output: Any
    ) -> None:
        setups = [each.setup for each in family_of(agent)]
        check_tool_names(dry_run, setups)
        self._agent = agent.dry_run(
            capabilities=[dry_run, Middleware(turn=[watch_turn], observes=True)]
        )
        self._user = user
        self._output = output
        setup = agent.setup
        self.name = f"{agent.name} ({setup.model.profile.name})" if setup.model else agent.name
        self.identity = repr([_definition(each) for each in setups])

    async def attempt(self, case: Case) -> Trial:
        attempt = Attempt(case)
        token = current_attempt.set(attempt)
        try:
            return await self._run(case, attempt)
        finally:
            current_attempt.reset(token)

    async def _run(self, case: Case, attempt: Attempt) -> Trial:
        agent = self._agent if case.functions is None else self._first_reply_only
        conversation = agent.conversation(history=case.history or None)
        dialogue = _Dialogue(conversation, attempt, self._output)
        if self._user is not None:
            await dialogue.with_user(self._user.start(as_text(case.input)), self._user.turns)
        else:
            for message in [case.input] if isinstance(case.input, str) else case.input:
                await dialogue.say(message)
        last = dialogue.replies[-1]
        if case.playback is not None and isinstance(case.expected, str):
            # The journal may hold the answer as it was before the agent's redaction of replies.
            case = structs.replace(case, expected=agent.view.text(case.expected))
        not_run = {*attempt.not_run, *(item.tool for item in last.pending)}
        return Trial(
            case,
            last.text,
            last.output,
            attempt.calls,
            attempt.results,
            [hit for reply in dialogue.replies for hit in reply.sources],
            dialogue.transcript,
            Usage.total([reply.usage for reply in dialogue.replies]),
            dialogue.seconds,
            sorted(not_run),
        )

    @cached_property
    def _first_reply_only(self) -> Agent:
        return self._agent.dry_run(adapt=_only_choosing_functions)


def _definition(setup: Setup) -> list[Any]:
    """An agent's model, instructions and tools."""
    prompt = [section for section in setup.sections if isinstance(section, str)]
    roles = [role.spec for role in setup.roles.values()]
    tools = [tool.fingerprint for tool in setup.tools]
    return [setup.name, setup.model and setup.model.profile.name, prompt, roles, tools]


class _Dialogue:
    """The turns of one case."""

    def __init__(self, conversation: Conversation, attempt: Attempt, output: Any) -> None:
        playback = attempt.playback
        self._conversation = conversation
        self._output = playback.output_schema if output is None else output
        self._decisions = list(playback.decisions)
        self._options: ChatOptions = {"untrusted": playback.untrusted}
        if (user := attempt.case.metadata.get("user")) is not None:
            is_full = isinstance(user, dict)
            self._options["user"] = msgspec.convert(user, User) if is_full else user
        self.replies: list[Reply[Any]] = []
        self.transcript: list[Message] = []
        self.seconds = 0.0

    async def say(self, message: str) -> str:
        start = time.perf_counter()
        reply = await self._conversation.chat(message, output=self._output, **self._options)
        self.replies.append(reply)
        while decided := self._next_decision(reply):
            reply = await self._decide(*decided)
            self.replies.append(reply)
        self.seconds += time.perf_counter() - start
        self.transcript += [Message("user", message), Message("assistant", reply.text)]
        return reply.text

    async def with_user(self, speak: Callable[[str], Awaitable[str | None]], turns: int) -> None:
        heard = "How can I help?"
        while len(self.transcript) < 2 * turns and (message := await speak(heard)) is not None:
            heard = await self.say(message)
        if not self.replies:
            raise ConfigurationError("The simulated user left without a word.")

    def _next_decision(self, reply: Reply[Any]) -> tuple[str, RecordedDecision] | None:
        """A pending item's id, and the decision that the same call got in the recording."""
        for decision in self._decisions:
            for item in reply.pending:
                if (item.tool, item.arguments) == (decision.tool, decision.arguments):
                    self._decisions.remove(decision)
                    return item.id, decision
        return None

    async def _decide(self, id: str, decision: RecordedDecision) -> Reply[Any]:
        if decision.verdict == "deny":
            return await self._conversation.deny(id, by=decision.by, reason=decision.reason)
        return await self._conversation.approve(id, by=decision.by, arguments=decision.edited)


def _only_choosing_functions(setup: Setup) -> Setup:
    return setup.with_loop(structs.replace(setup.loop, run=_choose_functions))


async def _choose_functions(turn: Turn) -> None:
    """A turn that offers the case's functions, notes which are called, and runs none."""
    offered = [
        ToolDeclaration(function["name"], function.get("description", ""), function["parameters"])
        for function in current_attempt.get().case.functions or ()
    ]
    response = await turn.ask(structs.replace(await turn.request(), tools=offered))
    for call in response.message.tool_calls:
        turn.emit(ToolCalled(call.id, call.name, msgspec.json.decode(call.arguments)))
    turn.say(response.text)


class FunctionTarget:
    """A function from the input to the answer, or a retriever."""

    def __init__(self, target: Retriever | Callable[[Any], Any], depth: int) -> None:
        self._target = target
        self._depth = depth
        self.name = self.identity = getattr(target, "__name__", type(target).__name__)

    async def attempt(self, case: Case) -> Trial:
        start = time.perf_counter()
        if hasattr(self._target, "search"):
            found = await _retrieve(self._target, as_text(case.input), self._depth)
            seconds = time.perf_counter() - start
            hits = [Hit(hit.document_id, hit.text, hit.score) for hit in found]
            best = ", ".join(hit.document_id for hit in hits[:10])
            return Trial(case, best, sources=hits, seconds=seconds)
        answer = await call_anywhere(self._target, case.input)
        seconds = time.perf_counter() - start
        if isinstance(answer, Reply):
            sources, usage = answer.sources, answer.usage
            return Trial(case, answer.text, answer.output, [], [], sources, [], usage, seconds)
        value = None if isinstance(answer, str) else answer
        return Trial(case, as_text(answer), value, seconds=seconds)


async def _retrieve(retriever: Any, query: str, documents: int) -> list[Hit]:
    """Enough passages to rank this many documents, since several may come from one."""
    for factor in (1, 4, 16):
        count = max(RETRIEVED, documents) * factor
        found: list[Hit] = list(await retriever.search(query, k=count))
        if len(found) < count or len({hit.document_id for hit in found}) >= documents:
            break
    return found


Target = AgentTarget | FunctionTarget
"""What is evaluated. Saved progress is reused only while its `identity` stays the same."""


def as_target(
    target: Any, dry_run: DryRun, user: SimulatedUser | None, output: Any, depth: int
) -> Target:
    """The `Target` for an agent, a function, or a retriever that is to find `depth` documents."""
    if isinstance(target, Agent):
        return AgentTarget(target, dry_run, user, output)
    if callable(target) or hasattr(target, "search"):
        return FunctionTarget(target, depth)
    raise ConfigurationError(f"Evaluate an agent, a retriever or a function, not {target!r}.")
