"""`Conversation`: a handle on one journal.

A handle holds no state that matters. Everything is in the store, so any handle on the same id, in
any process, can go on with the conversation.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypedDict, TypeVar, Unpack
from weakref import WeakValueDictionary

from msgspec import structs

from retinue._support.runtime import blocking
from retinue.core.agent.feedback import give_feedback, read_feedback
from retinue.core.agent.inbox import (
    InboxMethods,
    WhenBusy,
    decided,
    message_item,
    new_id,
    person,
    source_name,
    steering_flag,
)
from retinue.core.agent.stream import SyncTurnStream, TurnStream
from retinue.core.agent.watching import watch
from retinue.core.agent.working import InboxWorker
from retinue.core.data.delivery import Origin
from retinue.core.data.events import Event, Sink, both
from retinue.core.data.feedback import Feedback
from retinue.core.data.files import StoredFile
from retinue.core.data.identity import AGENT_ROLE, User, as_user, id_text, optional_id
from retinue.core.data.limits import Limits, checked_limits
from retinue.core.data.messages import Attachment, Blob, Message, ToolCall
from retinue.core.data.pending import Pending
from retinue.core.data.reply import OutputForm, Reply, T
from retinue.core.journal.changes import change_inbox
from retinue.core.journal.deletion import retired_ids
from retinue.core.journal.entries import read_blob
from retinue.core.journal.facts import Began, Described, Paused, Replied
from retinue.core.journal.forking import fork_journal
from retinue.core.journal.history import Branch, read_history, read_messages
from retinue.core.journal.items import STEERS, WAITS_ITS_TURN, Taken
from retinue.core.journal.journal import (
    LedgerCache,
    interrupt,
    recent_ledgers,
)
from retinue.core.journal.ledger import NOT_A_MESSAGE, Ledger, id_digest
from retinue.core.journal.reading import (
    read_ledger,
    read_pending,
)
from retinue.core.journal.recent import recent_history
from retinue.core.models.configuration import ModelLike
from retinue.core.models.history import parse_history
from retinue.core.models.output import Output
from retinue.core.models.protocol import ToolDeclaration
from retinue.core.roles.binding import Role, RoleInstances
from retinue.core.stores.memory import MemoryStore
from retinue.core.stores.protocol import ConversationKey, InboxChange
from retinue.core.stores.scratch import reachable
from retinue.core.text import digest, json_text
from retinue.core.tools.results import plain_value
from retinue.core.tools.tool import Tool
from retinue.core.turn.admission import id_used
from retinue.core.turn.client_tools import check_client_tools
from retinue.core.turn.context import Deps
from retinue.core.turn.enclosing import enclosing_turn
from retinue.core.turn.environment import digests_of, look
from retinue.core.turn.going_back import LAST, tools_of
from retinue.core.turn.opening import Opening, holding, setup_for
from retinue.core.turn.posting import deliver
from retinue.core.turn.preview import Preview, preview
from retinue.core.turn.recall import SEARCH_HISTORY
from retinue.core.turn.recovery import postpone_waiting, recover, set_aside
from retinue.core.turn.results import READ_RESULT
from retinue.core.turn.runner import Runner
from retinue.core.turn.screening import add_history, as_stored
from retinue.core.turn.turn import Turn
from retinue.core.turn.view import Transcript
from retinue.core.turn.window import token_limit
from retinue.errors import ConfigurationError, LimitExceeded

if TYPE_CHECKING:
    from retinue.core.agent.agent import Agent

R = TypeVar("R")

_OFFERED_SECONDS = 3_600
MAX_TITLE = 200
MAX_METADATA = 16_000
MAX_MESSAGE_CHARACTERS = 10_000_000
MAX_ATTACHMENTS = 600


class RunOptions(TypedDict, Generic[Deps], total=False):
    """The keywords of every method that runs a turn, such as `approve` and `resume`.

    Attributes:
        deps: Replaces the agent's `deps` for this turn. It is never stored.
        model: Replaces the agent's model for this turn.
        limits: The limits that it names replace the agent's, and the others stay.
        sink: A function that gets every `Event` of the turn. Model calls then stream.
        instances: Supplies the roles' objects, for a host that keeps its own.
    """

    deps: Deps | None
    model: ModelLike | None
    limits: Limits | None
    sink: Sink | None
    instances: RoleInstances


class ChatOptions(RunOptions[Deps], total=False):
    """The keywords of a new message. `Conversation.chat` explains each of them."""

    attachments: Sequence[Attachment | str | os.PathLike[str]]
    user: User | str | None
    message_id: str
    untrusted: str
    shared: bool
    when_busy: WhenBusy
    preceded_by: Iterable[Message | Mapping[str, Any]]
    replaces: str | None
    keep_attachments: bool
    client_tools: Sequence[ToolDeclaration]


class _Lifetime:
    """Deletes an in-memory conversation that has no id, once no handle refers to it any more."""

    def __init__(self, store: MemoryStore, key: ConversationKey) -> None:
        self._store = store
        self._key = key
        self.ledgers = LedgerCache()

    def __del__(self) -> None:
        self._store.forget(self._key)


_lifetimes: WeakValueDictionary[ConversationKey, _Lifetime] = WeakValueDictionary()


class Conversation(InboxMethods, Generic[Deps]):
    """One history with one agent. Get one from `agent.conversation(id)`.

    This object is only a handle. The conversation itself is in the agent's store, so any process
    can go on with it. It runs one turn at a time, across processes too.

    Args:
        agent: The agent that answers.
        id: Any string. Without one, the conversation is new and gets a random id. An in-memory
            conversation that was given no id is deleted once your program no longer holds a
            reference to it.
        history: Earlier messages with which a new conversation begins, as `Message`s or
            OpenAI-style dicts.
    """

    def __init__(
        self,
        agent: Agent,
        id: str | None = None,
        *,
        history: Iterable[Message | Mapping[str, Any]] | None = None,
    ) -> None:
        if not (id is None or isinstance(id, str)):
            raise ConfigurationError(f"A conversation's id is a string, not {id!r}.")
        self.agent = agent
        self.id = os.urandom(16).hex() if id is None else id
        self.key = ConversationKey(agent.name, self.id)
        self.store = reachable(agent.store)
        self._seed = None if history is None else parse_history(history)
        self._instances = RoleInstances()
        self._output: Output | None = None
        self._kept: dict[tuple[str, int], dict[str, Any]] = {}
        self._lifetime = _lifetimes.get(self.key) if id is not None else None
        if id is None and isinstance(self.store, MemoryStore):
            self._lifetime = _lifetimes[self.key] = _Lifetime(self.store, self.key)

    def __repr__(self) -> str:
        return f"Conversation({self.id!r}, agent={self.agent.name!r})"

    async def chat(
        self, message: str, *, output: OutputForm[T] = None, **options: Unpack[ChatOptions[Deps]]
    ) -> Reply[T]:
        """Send a message, run the turn, and return the `Reply`.

        If the turn fails, this raises a `RetinueError` and the conversation stays usable.

        Args:
            message: The user's text. It may be empty if there are attachments.
            output: The type, or JSON Schema, that the answer must have. The value is in
                `reply.output`.
            attachments: Images, documents or sound, as `Attachment`s or the paths of files.
            user: Who sends the message, as an id or a `User`. Tools and policies see this caller.
            message_id: Your own id for the message. If it is sent again under that id, you get the
                stored reply and nothing runs twice. The same id with other text raises
                `MessageIdUsed`.
            untrusted: Names the source of a message that is not the user's own words, such as a
                forwarded email. The provenance rule then applies.
            shared: True if other people can read the conversation, so that the user's personal
                notes stay out of it.
            when_busy: What to do if a turn is running: `"queue"` (the default) waits for it,
                `"steer"` joins it and returns its reply, and `"interrupt"` stops it first.
            preceded_by: Messages that were written elsewhere since the last turn. They are stored
                before this one.
            replaces: The id of a user's message whose place this one takes, as with `edit`.
            keep_attachments: Whether a message that `replaces` another, and has no attachments of
                its own, keeps those of the other.
            client_tools: `ToolSpec`s of tools that the caller runs itself. A call of one is a
                pending item, which you answer with `resolve`.
            deps: Replaces the agent's `deps` for this turn. It is never stored.
            model: Replaces the agent's model for this turn.
            limits: The limits that it names replace the agent's, and the others stay.
            sink: A function that gets every `Event` of the turn. Model calls then stream.
            instances: Supplies the roles' objects, for a host that keeps its own.
        """
        when_busy = options.pop("when_busy", "queue")
        opening = self.message_opening(message, output, **options)
        if when_busy == "queue":
            return await self._run_in_order(opening)
        if steering_flag(when_busy, opening):
            return await self._steer(opening)
        if await self._runs_for(opening):
            await self.cancel()
        return await self._run_in_order(opening)

    async def regenerate(
        self, *, output: OutputForm[T] = None, **options: Unpack[ChatOptions[Deps]]
    ) -> Reply[T]:
        """Answer the last message again, or the one that `replaces` names.

        The model is told which writes the earlier answer has made. The same call gives its recorded
        result, and any other call of such a tool needs approval.
        """
        options["replaces"] = options.get("replaces") or LAST
        return await self.chat("", output=output, **options)

    async def edit(
        self, message_id: str, text: str, *, output: OutputForm[T] = None, **options: Any
    ) -> Reply[T]:
        """Replace a user's message and all that followed it, and answer, as `regenerate` does.

        The message keeps its attachments, unless others are given.
        """
        if not (message_id and isinstance(text, str) and text.strip()):
            raise ConfigurationError("An edit takes the id of a message, and its new text.")
        options["replaces"] = message_id
        return await self.chat(text, output=output, **options)

    def _run_in_order(self, opening: Opening) -> Awaitable[Reply[Any]]:
        opening.catch_up = self._answer_posts
        return Runner(opening).run()

    async def _answer_posts(self) -> None:
        await InboxWorker(self, around=self.agent.hooks, flags=WAITS_ITS_TURN).drain()

    async def _steer(self, opening: Opening) -> Reply[Any]:
        """Offer a message to the running turn. If that ends without it, it begins its own."""
        assert opening.began is not None
        opening.began = structs.replace(
            opening.began, message_id=opening.began.message_id or new_id()
        )
        item = message_item(opening)
        # It is not due, so no runner takes it from this caller.
        offer = item.put(self.key, time.time() + _OFFERED_SECONDS, STEERS)
        opening.taken = Taken(item, InboxChange(self.key, item.place))
        opening.tries_again = False
        await change_inbox(self.store, offer)
        try:
            return await self._run_in_order(opening)
        except (asyncio.CancelledError, LimitExceeded):
            await asyncio.shield(change_inbox(self.store, opening.taken.removal))
            raise

    async def observe(self, *, user: User | str | None = None, deps: Any = None) -> str | None:
        """Look at the agent's environment, and wake the agent through its inbox if it has changed.

        Gives the id for `reply_to`, or None if the agent has seen it as it is. However many
        processes find one change, it wakes the agent once. Without `user`, it looks as the
        conversation's only user, with no roles.
        """
        if user is None and (stored := await self.ledger()).user and not stored.shared:
            user = User(stored.user, tenant=stored.tenant)
        async with holding(self.opening(user=as_user(user), deps=deps, is_preview=True)) as turn:
            if not turn.environments:
                raise ConfigurationError(f"The agent {self.agent.name!r} has no Environment.")
            await turn.supply_deps(turn.setup)
            now, ledger = digests_of(await look(turn)), turn.ledger
        if now == (ledger.observed or {}):
            return None
        # A deleted conversation's ids stay used, so a new one with its name needs others.
        life = [turn.nonce] if ledger.turn_count else (await retired_ids(self.store, self.key))[-1:]
        id = digest("observed", ledger.turn_count, *life)
        return await self.notify("The environment has changed.", id=id, user=user)

    def watch(self, *, after: int | None = None) -> AsyncIterator[Event]:
        """Yield the conversation's events from now on, whoever starts its turns.

        Deltas and progress come only from turns in this process. Turns in other processes give each
        message whole.

        Args:
            after: The `position` of a `Transcript` that you have read. The events that were stored
                since then come first, so that you miss none.
        """
        return watch(self, after)

    def stream(
        self, message: str, *, output: OutputForm[T] = None, **options: Unpack[ChatOptions[Deps]]
    ) -> TurnStream[T]:
        """Like `chat`, but return a `TurnStream` of the turn's events."""

        async def run(sink: Sink) -> Reply[T]:
            feeding: ChatOptions[Deps] = {**options, "sink": both(sink, options.get("sink"))}
            return await self.chat(message, output=output, **feeding)

        return TurnStream(run)

    def stream_sync(
        self, message: str, *, output: OutputForm[T] = None, **options: Unpack[ChatOptions[Deps]]
    ) -> SyncTurnStream[T]:
        """Like `stream`, but for a plain `with` and `for`."""
        return self.stream(message, output=output, **options).sync()

    async def preview(
        self, message: str, *, output: Any = None, **options: Unpack[ChatOptions[Deps]]
    ) -> Preview:
        """Return the first model request that `chat` would make, before any middleware.

        Nothing is sent or stored. The result has the `request`, and in `body` the provider's own
        JSON.
        """
        options.pop("when_busy", None)
        return await preview(self.message_opening(message, output, is_preview=True, **options))

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        user: User | str | None = None,
        message_id: str = "",
        **options: Unpack[RunOptions[Deps]],
    ) -> Reply[Any]:
        """Run one tool without a model. Validation, policies and approvals all apply.

        The tool's result is in `reply.output`. A failure or a denial raises `ToolError`.

        Args:
            tool: The tool's name.
            arguments: Its arguments, by name.
            user: The caller, as an id or a `User`.
            message_id: Your own id for the call. If it is sent again under that id, it runs only
                once.
        """
        call = ToolCall("", tool, json_text(plain_value(dict(arguments or {}))))
        opening = self.opening(**options)
        opening.began = Began(
            call=call,
            user=as_user(user),
            message_id=id_text(message_id),
            limits=_named(options),
            brought=opening.brought,
        )
        return await self._run_in_order(opening)

    async def resume(
        self, *, output: Any = None, **options: Unpack[RunOptions[Deps]]
    ) -> Reply[Any]:
        """Finish an interrupted or failed turn. If the last one finished, return its reply."""
        return await self._run_in_order(self.opening(output, **options))

    async def approve(
        self,
        id: str,
        *,
        by: User | str,
        arguments: Mapping[str, Any] | None = None,
        output: Any = None,
        **options: Unpack[RunOptions[Deps]],
    ) -> Reply[Any]:
        """Approve a pending call, run it, and go on with its turn.

        For an item whose outcome is unknown, this runs the call again.

        Args:
            id: The `id` of the pending item.
            by: Who decides. Retinue records this, and your application must authenticate it.
            arguments: Replaces the call's arguments. If the item asks a question, this is the
                answer.
            output: The type, or JSON Schema, of the turn's answer, as for `chat`.

        Raises:
            DecisionError: The item is no longer open, or this person may not decide it.
        """
        decision = decided(id, "approve", by, arguments)
        return await self._run_in_order(self.opening(output, decision=decision, **options))

    async def deny(
        self,
        id: str,
        *,
        by: User | str,
        reason: str = "",
        output: Any = None,
        **options: Unpack[RunOptions[Deps]],
    ) -> Reply[Any]:
        """Refuse a pending call, and go on with its turn.

        Args:
            id: The `id` of the pending item.
            by: Who decides. Retinue records this, and your application must authenticate it.
            reason: What the model is told.
            output: The type, or JSON Schema, of the turn's answer, as for `chat`.
        """
        decision = decided(id, "deny", by, reason=reason)
        return await self._run_in_order(self.opening(output, decision=decision, **options))

    async def resolve(
        self,
        id: str,
        *,
        by: User | str,
        result: Any,
        output: Any = None,
        **options: Unpack[RunOptions[Deps]],
    ) -> Reply[Any]:
        """Give the result of a pending call without running it, and go on with its turn.

        Use this for a call whose outcome was unknown, and for a tool that the client runs.

        Args:
            id: The `id` of the pending item.
            by: Who found out what happened.
            result: What the model is given as the call's result.
            output: The type, or JSON Schema, of the turn's answer, as for `chat`.
        """
        decision = decided(id, "resolve", by, result=result)
        return await self._run_in_order(self.opening(output, decision=decision, **options))

    async def pending(self, *, interrupted: bool = False) -> list[Pending]:
        """Return the conversation's open pending items.

        Args:
            interrupted: Pass True if you know that the process which was running the conversation
                is dead. The calls that it had started are then listed at once.
        """
        return await read_pending(self.store, self.key, dead=interrupted)

    async def transcript(
        self,
        *,
        last: int | None = None,
        before_message: str | None = None,
        before: int | None = None,
    ) -> Transcript:
        """The conversation as its user may see it. Attachments come without their content.

        Args:
            last: Only about this many messages, beginning with a user's.
            before_message: Only those before the message with this id.
            before: A `Turn.position`. Leaves out the messages from that turn onwards.
        """
        if last is not None and last < 1:
            raise ConfigurationError("A page has at least one message.")
        view = self.agent.view
        if before is None:
            async with recent_history(self.store, self.key) as history:
                transcript = view.transcript(history, history.ledger, last, before_message)
                has_calls = bool(history.ledger.calls)
        else:
            history = await read_history(self.store, self.key, before=before)
            transcript = view.transcript(history, await self.ledger(), last, before_message)
            has_calls = True
        return (
            structs.replace(transcript, pending=await self.pending()) if has_calls else transcript
        )

    async def branches(self) -> list[Branch]:
        """Return the parts of the history that `edit` and `regenerate` have replaced."""
        branches = (await read_history(self.store, self.key)).branches
        shown = self.agent.view.messages
        return [structs.replace(branch, messages=shown(branch.messages)) for branch in branches]

    async def describe(
        self, *, title: str | None = None, metadata: Mapping[str, Any] | None = None
    ) -> None:
        """Set the title, or the application's own data, that lists show. The model sees neither."""
        data = None if metadata is None else plain_value(dict(metadata))
        if len(title or "") > MAX_TITLE or len(json_text(data)) > MAX_METADATA:
            raise LimitExceeded(
                f"A title may have {MAX_TITLE} characters, and metadata {MAX_METADATA:,}.", "title"
            )
        async with holding(self.opening()) as turn:
            ledger = turn.ledger
            kept = ledger.metadata or {} if data is None else data
            turn.journal.add(Described(ledger.title if title is None else title, kept))

    async def feedback(
        self,
        score: float | None = None,
        *,
        by: User | str,
        comment: str = "",
        correction: str = "",
        message_id: str | None = None,
    ) -> Feedback:
        """Rate a reply from -1 to 1, or say what it should have been, which alone counts as -1.

        `message_id` is that of the reply or of the message that it answers; by default it is the
        latest reply. This replaces the same person's earlier feedback on that reply.
        """
        return await give_feedback(self, score, by, comment, correction, optional_id(message_id))

    async def list_feedback(self) -> list[Feedback]:
        """All the feedback on this conversation's replies, the oldest first."""
        return await read_feedback(self.store, self.key)

    async def ledger(self) -> Ledger:
        """Return what the journal adds up to: status, turns, open calls and saved values."""
        return await read_ledger(self.store, self.key)

    async def tools(self, *, user: User | str | None = None, deps: Any = None) -> list[Tool]:
        """The tools that a caller could `call` now, without hidden ones and the core's own."""
        setup = self.agent.setup
        tools = setup.tools.tools
        if setup.tools.vary or setup.handoffs or setup.roster.changes:
            async with holding(
                self.opening(user=as_user(user), deps=deps, is_preview=True)
            ) as turn:
                await turn.supply_deps(turn.setup)
                tools = await turn.tools()
        own = (READ_RESULT, SEARCH_HISTORY)
        return [t for t in tools.values() if not (t.hidden or t.hands_off or t in own)]

    async def history(self) -> list[Message]:
        """Every message, including those that no longer fit the model's context."""
        stored = await read_messages(self.store, self.key)
        if self._seed is None:
            return stored
        if stored:
            raise _already_exists(self.id)
        return list(self._seed)

    async def files(self) -> dict[str, StoredFile]:
        """The files that its tools have stored with it, by path."""
        return (await self.ledger()).files or {}

    async def read_file(self, path: str) -> bytes:
        """The content of one of its files. Raises `FileNotFoundError` if there is none."""
        if (file := (await self.files()).get(path)) is None:
            raise FileNotFoundError(f"The conversation has no file {path!r}.")
        return await read_blob(self.store, self.key, Blob(file.digest))

    async def role(self, cls: type[R]) -> R:
        """A copy of this conversation's instance of a role, with its saved state."""
        role = self._role(cls)
        ledger = await self.ledger()
        instance: R = self._instances.snapshot(role, ledger.state.get(role.name, {}))
        return instance

    async def set_state(self, cls: type, **values: Any) -> None:
        """Change a role's saved state from outside. Types and invariants are checked."""
        role = self._role(cls)
        if unknown := values.keys() - role.fields.keys():
            raise ConfigurationError(f"{role.name} has no state {', '.join(sorted(unknown))}.")
        async with holding(self.opening()) as turn:
            saved = turn.roles.saved(role)
            kept = {name: value for name, value in saved.items() if name not in values}
            instance = self._instances.snapshot(role, kept)
            for name, value in values.items():
                object.__setattr__(instance, name, value)
            changes = role.changes(instance, saved)
            turn.roles.check_size(role, changes, token_limit(turn))
            turn.roles.keep(role, changes)

    async def cancel(self) -> bool:
        """Stop the running turn, in whichever process it runs. Return whether there was one."""
        return await interrupt(self.store, self.key)

    async def pause(self, *, by: User | str) -> None:
        """Let a person take over. Messages are stored, but not answered until `hand_back`."""
        await self._add(Paused(person(by)))

    async def say(self, text: str, *, by: User | str, message_id: str = "") -> None:
        """Answer as a person, in the agent's place.

        A repeat with the same `message_id` is ignored.
        """
        _check_is_text(text)
        message_id = id_text(message_id)
        message = Message("assistant", text, author=person(by), id=message_id)
        async with holding(self.opening()) as turn:
            if message_id and (used_by := turn.ledger.sent.get(id_digest(message_id))):
                if used_by != NOT_A_MESSAGE:
                    raise id_used(message_id)
                return
            if turn.ledger.calls:
                await recover(turn, for_message=True)
                await set_aside(turn)
                postpone_waiting(turn)
            turn.journal.add(Replied(message.with_text(as_stored(turn, text))))
            deliver(
                turn, turn.ledger.origin, text=self.agent.view.text(text), author=message.author
            )

    async def hand_back(self) -> None:
        """End a takeover. The agent answers the next message, knowing what was said."""
        await self._add(Paused())

    async def _add(self, fact: Paused) -> None:
        """A tool may do this in its own conversation, whose turn then ends after its calls."""
        if (running := enclosing_turn(self.store, self.key)) is None:
            async with holding(self.opening()) as turn:
                turn.journal.add(fact)
        else:
            running.outlet.event_loop.call_soon_threadsafe(running.journal.add, fact)
            await asyncio.sleep(0)

    async def fork(self, id: str | None = None, *, at: str | None = None) -> Conversation[Deps]:
        """Return a new conversation with this one's history and state, but no pending items.

        Args:
            id: The new conversation's id. The default is a random one.
            at: The id of a message. The fork then has only the history before it, and its model is
                told of the writes that were made later, as with `edit`.
        """
        fork = self.agent.conversation(id)
        if self._seed is not None and at is None:
            fork._seed = await self.history()
        else:
            await fork_journal(
                self.store, self.key, fork.key, optional_id(at), tools_of(self.agent)
            )
        return fork

    async def delete(self) -> None:
        """Erase the conversation, with its children and attachments. A running turn is stopped."""
        self._seed = None
        self._instances = RoleInstances()
        await self.agent.conversations.delete(self.id)

    chat_sync = blocking(chat)
    regenerate_sync = blocking(regenerate)
    edit_sync = blocking(edit)
    branches_sync = blocking(branches)
    describe_sync = blocking(describe)
    feedback_sync = blocking(feedback)
    list_feedback_sync = blocking(list_feedback)
    preview_sync = blocking(preview)
    call_sync = blocking(call)
    resume_sync = blocking(resume)
    approve_sync = blocking(approve)
    deny_sync = blocking(deny)
    resolve_sync = blocking(resolve)
    pending_sync = blocking(pending)
    transcript_sync = blocking(transcript)
    ledger_sync = blocking(ledger)
    tools_sync = blocking(tools)
    history_sync = blocking(history)
    observe_sync = blocking(observe)
    files_sync = blocking(files)
    read_file_sync = blocking(read_file)
    role_sync = blocking(role)
    set_state_sync = blocking(set_state)
    cancel_sync = blocking(cancel)
    pause_sync = blocking(pause)
    say_sync = blocking(say)
    hand_back_sync = blocking(hand_back)
    fork_sync = blocking(fork)
    delete_sync = blocking(delete)

    def opening(self, output: Any = None, **options: Any) -> Opening:
        """What a turn of this conversation is made from. For the core's own use."""
        agent = self.agent
        opening = Opening(
            agent=agent,
            setup=setup_for(agent, agent.dry),
            store=self.store,
            key=self.key,
            known_output=self._output,
            kept=self._kept,
            start_job=agent.start_job,
            # The ledger of an in-memory conversation with no id must not outlive it in a cache.
            cache=self._lifetime.ledgers if self._lifetime else recent_ledgers(self.store),
            **options,
        )
        if opening.instances is None and not opening.is_preview:
            opening.instances = self._instances
        if opening.sink is not None and agent.setup.streaming is not None:
            opening.sink = agent.setup.streaming(opening.sink)
        if output is not None:
            opening.output = self._output = Output(output)
        if self._seed is not None:
            opening.seed = self._plant_seed
        return opening

    def message_opening(
        self,
        message: str,
        output: Any,
        *,
        attachments: Sequence[Attachment | str | os.PathLike[str]] = (),
        user: User | str | None = None,
        message_id: str = "",
        untrusted: str = "",
        shared: bool = False,
        origin: Origin | None = None,
        preceded_by: Iterable[Message | Mapping[str, Any]] = (),
        replaces: str | None = None,
        client_tools: Sequence[ToolDeclaration] = (),
        **options: Any,
    ) -> Opening:
        """Like `opening`, but for a new message. For the core's own use."""
        _check_is_text(message)
        if not (message.strip() or attachments or (replaces is not None and not message)):
            raise ConfigurationError("The message is empty.")
        if attachments and isinstance(attachments, str | os.PathLike | Attachment):
            raise ConfigurationError("`attachments` takes a list: attachments=[...].")
        if client_tools:
            check_client_tools(client_tools)
        if len(message) > MAX_MESSAGE_CHARACTERS or len(attachments) > MAX_ATTACHMENTS:
            raise LimitExceeded(
                f"A message may have {MAX_MESSAGE_CHARACTERS:,} characters and {MAX_ATTACHMENTS} "
                "files. Put more than that into a knowledge base.",
                "message",
            )
        attached = [
            a if isinstance(a, Attachment) else Attachment.from_path(a) for a in attachments
        ]
        opening = self.opening(output, **options)
        sender = as_user(user)
        opening.began = Began(
            Message("user", message, attachments=tuple(attached)),
            user=sender,
            message_id=id_text(message_id),
            output_schema=opening.output.schema if opening.output else None,
            model=opening.model if isinstance(opening.model, str) else "",
            untrusted=source_name(untrusted),
            limits=_named(options),
            composed=sender is not None and AGENT_ROLE in sender.roles,
            shared=bool(shared),
            origin=origin,
            replaces=optional_id(replaces),
            client_tools=tuple(client_tools),
            brought=opening.brought,
            output_type=opening.output.name if opening.output else None,
        )
        if preceded_by:
            opening.preceded_by = parse_history(preceded_by)
        return opening

    async def _plant_seed(self, turn: Turn) -> None:
        if self._seed is None:
            return
        if turn.journal.head or turn.ledger.messages:
            raise _already_exists(self.id)
        await add_history(turn, self._seed)
        if not turn.is_preview:
            self._seed = None

    def _role(self, cls: type) -> Role:
        setups = (self.agent.setup, *self.agent.setup.handoffs.values())
        roles = [role for setup in setups for role in setup.roles.values()]
        matches = [role for role in roles if issubclass(role.cls, cls)]
        if not matches:
            names = ", ".join(role.name for role in roles) or "none"
            raise ConfigurationError(f"The agent has no role {cls.__name__}. Its roles: {names}.")
        return next((role for role in matches if role.cls is cls), matches[0])


def _check_is_text(message: object) -> None:
    if not isinstance(message, str):
        raise ConfigurationError(f"A message is a string, not a {type(message).__name__}.")


def _named(options: Mapping[str, Any]) -> dict[str, Any] | None:
    limits: Limits | None = options.get("limits")
    return None if limits is None else checked_limits(limits).named


def _already_exists(conversation_id: str) -> ConfigurationError:
    return ConfigurationError(
        f"The conversation {conversation_id!r} exists, so it cannot be given a history."
    )
