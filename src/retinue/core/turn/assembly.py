"""Building each request so that it extends the one before.

Within an epoch the system prompt, the tools and the earlier messages never change, so a provider's
cache of them keeps hitting. Whatever has to change one of them begins a new epoch.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec import structs

from retinue._support.runtime import call_hook_safely
from retinue.core.data.messages import Message
from retinue.core.journal.edits import Edit
from retinue.core.journal.facts import Framed, Noted
from retinue.core.models.protocol import ModelRequest
from retinue.core.text import digest, estimate_tokens, json_text
from retinue.core.tools.tool import Tool
from retinue.core.turn.compaction import PERSONAL_KINDS
from retinue.core.turn.context import Context
from retinue.core.turn.marks import personal_results
from retinue.core.turn.quotations import expanded
from retinue.core.turn.recall import SEARCH_HISTORY
from retinue.core.turn.window import fit, revise_context, token_limit, unanswered

if TYPE_CHECKING:
    from retinue.core.turn.setup import Setup
    from retinue.core.turn.turn import Turn

_WITHHELD = "This result is withheld, since others now take part in the conversation."


class Frame:
    """The fixed part of a request: the sections of the system prompt, and the tools."""

    def __init__(self, setup: Setup, sections: Sequence[str], tools: dict[str, Tool]) -> None:
        self.sections = tuple(sections)
        self.tools = tools
        self.specs = [role.spec for role in setup.roles.values()]
        offered = [tool for tool in tools.values() if not tool.hidden]
        self.declarations = [tool.declaration for tool in offered]
        self.stateless = setup.prompter.system(sections, self.specs, {})
        introduce = getattr(setup.prompter, "identity", None) if setup.is_named else None
        self.identity: str = introduce(setup.name, setup.description) if introduce else ""
        # A replay cuts nothing, and must still have the same definition.
        prints = [tool.fingerprint for tool in offered if tool is not SEARCH_HISTORY]
        self.definition = digest(self.stateless, "".join(prints))

    def introduced(self, system: str) -> str:
        """A system prompt that begins by saying who the agent is."""
        return (
            f"{self.identity}\n\n{system}" if self.identity and system else self.identity + system
        )

    @cached_property
    def tokens(self) -> int:
        """Roughly what it takes of the context window."""
        return estimate_tokens(self.identity + self.stateless) + estimate_tokens(
            json_text(self.declarations)
        )


def _without_personal_data(turn: Turn) -> list[Message]:
    """The context without what was brought in for one user, now that others read it."""
    messages = [message for message in turn.ledger.messages if message.kind not in PERSONAL_KINDS]
    withheld = personal_results(turn, messages)
    return [
        structs.replace(m, text=_WITHHELD, attachments=()) if m.call_id in withheld else m
        for m in messages
    ]


async def _prepare(turn: Turn) -> None:
    """Before a speaker's first request: drop stale data, and add what it should know."""
    for revise in turn.revisions:
        await revise(turn)
    if turn.ledger.turn_count > 1 and turn.is_shared:
        revise_context(turn, _without_personal_data(turn))
    if turn.record.has_spoken:
        return
    notes = await briefing_notes(turn) if turn.briefings else []
    if turn.output is not None and not await _schema_goes_in_request(turn):
        notes.append(Message("user", turn.output.instruction, kind="format"))
    for note in notes:
        # A turn that is resumed before its first reply has its notes already.
        if note not in unanswered(turn.ledger.messages):
            turn.journal.add(Noted(note, leading=True))


async def briefing_notes(turn: Turn) -> list[Message]:
    """What the briefings have to say about the turn's message, such as retrieved passages."""
    notes = [await briefing(turn) for briefing in turn.briefings]
    withheld = PERSONAL_KINDS if turn.is_shared else ()
    return [note for note in notes if note is not None and note.kind not in withheld]


async def instructions(turn: Turn) -> str:
    """The speaker's system prompt as it would be now: its sections, its roles and their state."""
    setup = turn.setup
    turn.roles.open(setup.roles.values())
    specs = [role.spec for role in setup.roles.values()]
    return setup.prompter.system(await _sections(turn), specs, _visible_state(turn))


async def _schema_goes_in_request(turn: Turn) -> bool:
    return turn.model.profile.schema_with_tools or not (await _frame(turn)).declarations


async def assemble(turn: Turn, *, answer_now: bool = False) -> ModelRequest:
    """The next request. With `answer_now`, the model may not call tools."""
    ledger = turn.ledger
    if not turn.is_prepared:
        turn.is_prepared = True
        await _prepare(turn)
    frame = await _frame(turn)
    if turn.setup.roles:
        turn.roles.open(turn.setup.roles.values())
    if (limit := token_limit(turn)) is not None:
        was_cut = ledger.was_cut
        quoted = sum(map(estimate_tokens, turn.quotations.values())) if turn.quotations else 0
        await fit(turn, limit, frame.tokens + quoted)
        if ledger.was_cut != was_cut:
            # The first cut adds a tool, which has to be part of the epoch that the cut begins.
            frame = await _frame(turn)
    is_current = ledger.definition == frame.definition and ledger.system.startswith(frame.identity)
    if not is_current:
        _begin_epoch(turn, frame)
    elif ledger.unshown:
        _show_state(turn, ledger.unshown, ledger.unshown_edits)
    if turn.environments:
        await turn.setup.observe(turn, restate=not is_current)
    profile = turn.model.profile
    if profile.tool_rounds is not None and turn.record.tool_rounds >= profile.tool_rounds:
        answer_now = True
    with_schema = answer_now or profile.schema_with_tools or not frame.declarations
    return ModelRequest(
        tuple(expanded(turn, ledger.messages) if turn.quotations else ledger.messages),
        ledger.system,
        frame.declarations,
        tool_choice="none" if answer_now and frame.declarations else "auto",
        output_schema=turn.output.request_schema if turn.output and with_schema else None,
        conversation=turn.nonce,
        user=turn.user.key if turn.user else "",
    )


async def _sections(turn: Turn) -> list[str]:
    setup = turn.setup
    if setup.name not in turn.sections:
        # Once in a turn, so that instructions which tell the time do not change at every step.
        turn.sections[setup.name] = [
            section if isinstance(section, str) else await call_hook_safely(section, Context(turn))
            for section in setup.sections
        ]
    return turn.sections[setup.name]


async def _frame(turn: Turn) -> Frame:
    setup, frame = turn.setup, turn.setup.progress.frame
    # Sections that are all plain text need not be worked out in each turn.
    if frame is not None and frame.sections == tuple(setup.sections):
        sections = frame.sections
    else:
        sections = tuple(await _sections(turn))
    tools = await turn.tools()
    if frame is None or frame.sections != sections or frame.tools != tools:
        frame = setup.progress.frame = Frame(setup, sections, dict(tools))
    return frame


def _begin_epoch(turn: Turn, frame: Frame) -> None:
    if not turn.setup.roles:
        turn.journal.add(Framed(frame.introduced(frame.stateless), frame.definition))
        return
    state = _visible_state(turn)
    system = turn.setup.prompter.system(frame.sections, frame.specs, state)
    turn.journal.add(Framed(frame.introduced(system), frame.definition))
    if state and any(message.kind == "state" for message in turn.ledger.messages):
        # Those notes follow the system prompt, so they would seem newer than its state.
        _show_state(turn, state)


def _visible_state(turn: Turn) -> dict[str, dict[str, Any]]:
    roles = turn.setup.roles
    return {name: role.visible(turn.ledger.state.get(name, {})) for name, role in roles.items()}


def _show_state(turn: Turn, wanted: dict[str, Any], edits: Sequence[Edit] = ()) -> None:
    visible, prompter = _visible_state(turn), turn.setup.prompter
    changed = {
        role: {name: value for name, value in values.items() if name in wanted.get(role, ())}
        for role, values in visible.items()
    }
    parts = [prompter.state(changed)]
    for edit in edits:
        if edit.field in visible.get(edit.role, ()) and edit.field not in changed[edit.role]:
            name, value = edit.shown()
            parts.append(prompter.state({edit.role: {name: value}}))
    if text := "\n".join(filter(None, parts)):
        turn.journal.add(Noted(Message.data("state", text)))
