"""Keeping an evaluated agent from acting on the world, and noting what it would have done.

A tool with side effects runs only if the caller has allowed it by name, and never on the strength
of an approval that was played back from a recording. Each call that gets a made-up result is
noted, so that a report can say why an answer was wrong.
"""

from collections.abc import Collection, Mapping, Sequence
from contextvars import ContextVar
from fnmatch import fnmatchcase
from typing import Any

from retinue import (
    ActionType,
    ChildEvent,
    ConfigurationError,
    Event,
    Invocation,
    Middleware,
    Reply,
    Setup,
    Tool,
    ToolError,
    ToolOutput,
    Turn,
    Verdict,
)
from retinue.core.roles import restore_state
from retinue.core.turn import Next
from retinue.quality.recorder import CallRecorder
from retinue.quality.scoring import Case, Playback, RecordedCall

MADE_UP_RESULT = "Done."


class Attempt(CallRecorder):
    """One attempt at a case: what has been called, and what is left of its recording."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        self.case = case
        self.playback = case.playback or Playback()
        self.not_run: list[str] = []
        self._unused = list(self.playback.calls)

    def __call__(self, event: Event) -> None:
        # A child's turn is watched too, since its own redaction changes what its parent sees.
        if not isinstance(event, ChildEvent):
            super().__call__(event)

    def stand_in(self, call: Invocation) -> Any:
        """The result of the same call in the recording or, without one, a made-up result."""
        asked = (call.tool.name, call.record.plain_arguments())
        for recorded in self._unused:
            if (recorded.name, recorded.arguments) == asked:
                self._unused.remove(recorded)
                return _played_back(call, recorded)
        self.not_run.append(call.tool.name)
        return MADE_UP_RESULT


current_attempt: ContextVar[Attempt] = ContextVar("retinue_attempt")


def _played_back(call: Invocation, recorded: RecordedCall) -> ToolOutput:
    if recorded.failed:
        raise ToolError(recorded.result)
    if call.role is not None:
        restore_state(call.owner, call.role.fields, recorded.state)
    return ToolOutput(recorded.result, value=recorded.value)


async def watch_turn(turn: Turn, next: Next[Turn, Reply[Any]]) -> Reply[Any]:
    """Turn middleware that records the current attempt's calls, before any redaction."""
    with turn.watching(current_attempt.get()):
        return await next(turn)


class DryRun:
    """A capability under which tools with side effects do not run, in sub-agents either.

    Args:
        allow: The names, with wildcards, of tools that do run.
        stubs: By tool: what it returns instead, or a function from its arguments to that.
    """

    def __init__(self, allow: Collection[str] = (), stubs: Mapping[str, Any] | None = None) -> None:
        self.allow = [allow] if isinstance(allow, str) else allow
        self.stubs = stubs or {}

    def attach(self, setup: Setup) -> None:
        Middleware(tool=[self._intercept]).attach(setup)
        if self.stubs:
            setup.policies.append(self._keep_from_provider)

    def _keep_from_provider(self, call: Invocation) -> Verdict | None:
        """A tool that is denied in its hosted form is offered as a function, which is stubbed."""
        is_stubbed = call.tool.hosted is not None and call.tool.name in self.stubs
        return Verdict("deny") if is_stubbed else None

    async def _intercept(self, call: Invocation, next: Next[Invocation, Any]) -> Any:
        if call.is_signalled:
            return await next(call)
        name, attempt = call.tool.name, current_attempt.get(None)
        if name in self.stubs:
            stub = self.stubs[name]
            return await call.run_hook(stub) if callable(stub) else stub
        # No person decides during an evaluation, so any approval there comes from a recording.
        was_played_back = attempt is not None and call.record.approvals
        is_allowed = any(fnmatchcase(name, pattern) for pattern in self.allow)
        if _is_harmless(call.tool) or (is_allowed and not was_played_back):
            return await next(call)
        return MADE_UP_RESULT if attempt is None else attempt.stand_in(call)


def check_tool_names(dry_run: DryRun, setups: Sequence[Setup]) -> None:
    """Refuse a stub, or an allowed name, that fits none of these agents' tools."""
    # A toolset lists its tools only as it runs, and a workflow may call any function.
    if any(setup.tools.toolsets or not setup.loop.needs_model for setup in setups):
        return
    names = sorted({tool.name for setup in setups for tool in setup.tools})
    unknown = [name for name in dry_run.stubs if name not in names]
    unknown += [p for p in dry_run.allow if p != "*" and not any(fnmatchcase(n, p) for n in names)]
    if unknown:
        raise ConfigurationError(
            f"There is no tool {unknown[0]!r} to stub or allow. The tools are: "
            f"{', '.join(names) or 'none'}."
        )


def _is_harmless(tool: Tool) -> bool:
    # The calls that a child or an LLM action makes are intercepted one by one.
    if tool.delegates or tool.type is ActionType.LLM:
        return True
    return tool.effect == "read" and not tool.send
