"""What a turn does while it holds its conversation.

It either begins with a new message or goes on with an earlier turn. It then runs the loop of the
agent that speaks, and after each handoff that of the next, until one answers or has to wait.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import structs

from retinue._support.runtime import call_hook_safely
from retinue.core.data.delivery import StoredError
from retinue.core.data.events import Event, TurnStarted
from retinue.core.data.knowledge import Hit
from retinue.core.data.limits import NOTHING_SPENT
from retinue.core.data.messages import Message, ToolCall
from retinue.core.data.reply import Reply
from retinue.core.data.usage import Usage
from retinue.core.journal.facts import (
    Attached,
    Began,
    Ended,
    Ending,
    Joined,
    Left,
    Misled,
    Noted,
    Replied,
    Resumed,
    Spent,
    Woken,
)
from retinue.core.journal.ledger import Ledger, TurnRecord
from retinue.core.journal.reading import error_of
from retinue.core.journal.rewinding import LAPSED
from retinue.core.models.configuration import resolve_model
from retinue.core.models.output import Output
from retinue.core.models.repairs import AskAgain
from retinue.core.tools.results import plain_value
from retinue.core.turn.admission import begin, check_claim, check_tenant, earlier_turn
from retinue.core.turn.client_tools import check_client_tools
from retinue.core.turn.decisions import apply_decision, edited, find_item, waits_for_its_loop
from retinue.core.turn.departure import current_departure, unfinished_text
from retinue.core.turn.going_back import with_original
from retinue.core.turn.loop import run_calls
from retinue.core.turn.middleware import merged, run_chain
from retinue.core.turn.opening import Held
from retinue.core.turn.pipeline import run_call
from retinue.core.turn.posting import (
    answer_correspondent,
    arm,
    deliver_ending,
    drop_dead_letters,
    keep_dead_letter,
    leave_unanswered,
)
from retinue.core.turn.quotations import expanded
from retinue.core.turn.recovery import (
    freed_turn,
    learn_step_tools,
    recover,
    set_aside,
    waiting_turn,
)
from retinue.core.turn.results import READ_RESULT
from retinue.core.turn.screening import WITHHELD, screen
from retinue.core.turn.stopper import Stopper
from retinue.core.turn.suspension import Suspended
from retinue.core.turn.turn import Turn
from retinue.errors import ConfigurationError, LimitExceeded, Refused, StoreError, TurnCancelled

MAX_CRASHES = 5
STILL_WAITING = "An earlier request still waits for an answer, so I have started nothing new."


class Work:
    """One turn's progress. `has_begun` is False while it has stored nothing that needs an end."""

    _earlier: TurnRecord | None = None
    _refusal: Exception | None = None
    _shown: Sequence[Event] = ()
    _woken_at = 0.0
    _entered: Sequence[Callable[..., Any]] = ()

    def __init__(self, turn: Turn, stopper: Stopper) -> None:
        self.turn = turn
        self.has_begun = False
        self.after_chat: Sequence[Callable[..., Any]] = turn.opened.after_chat
        self.on_error: Sequence[Callable[..., Any]] = turn.opened.on_error
        self._stopper = stopper

    async def run(self) -> Reply[Any]:
        """The reply, as the agent's view shows it."""
        turn = self.turn
        taken = turn.opening.taken
        if (departure := current_departure.get()) is not None and departure.owner is None:
            departure.owner, self._shown = turn.key, departure.events
        elif turn.parent is None and turn.is_streamed:
            self._shown = shown = list[Event]()
            turn.outlet.add_reader(shown.append)
        if taken is not None and taken.item.kind == "wake":
            self._woken_at = time.time()
        if turn.began is not None and turn.began.user is not None:
            check_tenant(turn.ledger, turn.began.user)
        if turn.opened.claim is not None:
            check_claim(turn)
        if turn.began is None or turn.began.message_id:
            self._earlier = await self._earlier_turn()
        if self._earlier is not None:
            self._take_up(self._earlier)
        elif turn.began is not None and turn.began.replaces is not None:
            await self._take_over(turn.began)
        if self._earlier is not None or turn.opened.handoffs:
            await self._give_floor(self._earlier)
        else:
            await turn.supply_deps(turn.setup)
        if turn.opening.seed is not None:
            await turn.opening.seed(turn)
        if turn.parent is not None and turn.parent.ledger.links.misled:
            if not turn.ledger.links.misled:
                turn.journal.add(Misled())
        if turn.began and turn.began.message:
            if turn.setup.loop.needs_model:
                _ = turn.model
            if turn.began.client_tools:
                await _check_client_tools(turn, turn.began)
        reply = await (self._enter_watched() if turn.middleware.phase else self._enter())
        reply = turn.opened.view.reply(reply, turn.output)
        if taken is not None and not (self.has_begun or reply.repeated):
            # A guardrail or middleware has answered in the agent's place.
            leave_unanswered(turn, taken, None, reply.text)
        elif taken is not None:
            turn.take_item()
        self._arm()
        return reply

    def _enter(self) -> Awaitable[Reply[Any]]:
        """Pass the screens, the listeners and the middleware, and do the work."""
        began = self.turn.began
        if self.turn.middleware.input and began and began.message:
            return self._enter_screened(began, began.message)
        return self._start()

    def _start(self) -> Awaitable[Reply[Any]]:
        turn, sent, taken = self.turn, self.turn.opening.began, self.turn.opening.taken
        id = sent.message_id if sent else ""
        turn.emit(TurnStarted(turn.key.id, taken.item.id if taken else id))
        is_wrapped = turn.setup.before_chat or turn.middleware.turn
        return self._through_middleware(self._advance) if is_wrapped else self._advance()

    async def _enter_watched(self) -> Reply[Any]:
        """A message that is turned away begins no turn in the journal, so watchers are told."""
        is_new = self.turn.began is not None
        async with self.turn.phase("turn") as phase:
            try:
                reply = await self._enter()
            except Exception as error:
                if is_new and not self.has_begun:
                    phase.details["refused"] = type(error).__name__
                raise
            if isinstance(self._refusal, AskAgain):
                phase.details["refused"] = type(self._refusal.otherwise).__name__
            return reply

    def end_by(self, error: BaseException) -> None:
        """Store that the turn has failed or was cancelled."""
        turn, taken = self.turn, self.turn.opening.taken
        if (held := turn.opening.held) is not None and _is_outage_or_shutdown(error, held):
            # That is no fault of the work, so it is left for a runner to take up.
            return
        if not self.has_begun:
            if taken is not None and not turn.has_taken_item:
                if isinstance(error, Exception):
                    leave_unanswered(turn, taken, error)
                elif turn.opening.held is not None:
                    leave_unanswered(turn, taken, TurnCancelled("The turn was cancelled."))
        elif turn.record.status == "running":
            stopped = isinstance(error, TurnCancelled | asyncio.CancelledError)
            if stopped or isinstance(error, LimitExceeded):
                self._keep_unfinished(unfinished_text(self._shown))
            if taken is not None and turn.opening.held is not None:
                keep_dead_letter(turn, taken.item, error, has_turn=True)
            self._end("cancelled" if stopped else "failed", error)
        elif error is turn.refusal and taken is not None and taken.item.kind == "decision":
            leave_unanswered(turn, taken, turn.refusal)
        self._arm()

    def _keep_unfinished(self, text: str) -> None:
        ledger = self.turn.ledger
        if text and ledger.needs_reply and not ledger.awaiting_results:
            cut = Message("user", "That answer was cut off before its end.", kind="correction")
            self.turn.journal.add(Replied(Message("assistant", text), stopped=True), Noted(cut))

    def _arm(self) -> None:
        turn = self.turn
        if turn.parent is None and (turn.ledger.calls or turn.ledger.wake_at or self._woken_at):
            arm(turn, woken_at=self._woken_at)

    async def _earlier_turn(self) -> TurnRecord | None:
        """The turn that this one continues, if it does not begin a new one."""
        turn = self.turn
        if turn.decision is not None:
            record, _ = await find_item(turn, turn.decision)
            return turn.ledger.turns[record.turn]
        if (taken := turn.opening.taken) is not None and taken.item.kind == "result":
            return turn.ledger.turns[turn.ledger.calls[taken.item.call].turn]
        if turn.began is None:
            return turn.ledger.turn
        earlier = await earlier_turn(turn, turn.began)
        if earlier is not None:
            turn.began = None
        return earlier

    def _take_up(self, earlier: TurnRecord) -> None:
        """Go on with an earlier turn, with its form of output and what is left of its limits."""
        turn = self.turn
        self._restore(earlier.began, earlier.number)
        turn.cite(earlier.sources)
        # Whoever resumes a turn that has failed asks for another try, and gets the limits anew.
        tries_again = earlier.status in ("failed", "cancelled") and turn.decision is None
        turn.take_up(earlier.began, NOTHING_SPENT if tries_again else earlier.spent)
        if earlier.status == "running":
            turn.budget.recount(turn.ledger.unreported)

    async def _take_over(self, sent: Began) -> None:
        """Answer in place of an earlier message, with what that was sent with."""
        turn = self.turn
        turn.began = began = await with_original(turn, sent)
        self._restore(began, turn.ledger.turn_count)
        _refuse_without_its_caller(turn, began)
        turn.take_up(began, NOTHING_SPENT)

    def _restore(self, began: Began, number: int) -> None:
        turn = self.turn
        if began.output_schema is not None and turn.output is None:
            known = turn.opening.known_output
            fits = known is not None and known.schema == began.output_schema
            turn.output = known if fits else Output.stored(began.output_schema, began.output_type)
        if began.brought and turn.opening.kept:
            _bring_again(turn, turn.opening.kept.get((turn.nonce, number), {}))

    async def _give_floor(self, record: TurnRecord | None) -> None:
        """Use the parts of the agent that speaks in a turn or, with None, in a new one."""
        turn = self.turn
        setup = turn.setup_of(record.speaker if record else turn.ledger.speaker)
        spent_before = record.spent_at_handoff if record else NOTHING_SPENT
        self._stopper.set_deadline(turn.give_floor(setup, spent_before))
        await turn.supply_deps(setup)
        if setup is not turn.opened:
            await setup.start()
            self.after_chat = merged(self.after_chat, setup.after_chat)
            self.on_error = merged(self.on_error, setup.on_error)

    async def _enter_screened(self, began: Began, message: Message) -> Reply[Any]:
        """Middleware sees only the screened message. It also sees a refusal, as any failure."""
        (message,) = expanded(self.turn, [message])
        try:
            screened = await screen(self.turn, message, self.turn.middleware.input)
        except (Refused, AskAgain) as refusal:
            self._refusal, screened = refusal, Message("user", WITHHELD)
        if screened != message:
            self.turn.began = structs.replace(began, message=screened)
        return await self._start()

    async def _through_middleware(self, last: Callable[[], Awaitable[Reply[Any]]]) -> Reply[Any]:
        """Run `last` inside those of the speaker's listeners and middleware that have not run."""
        turn, entered = self.turn, self._entered
        listeners, wrappers = turn.setup.before_chat, turn.middleware.turn
        self._entered = (*entered, *listeners, *wrappers)
        for listener in listeners:
            if listener not in entered:
                await call_hook_safely(listener, turn)
        wrappers = [wrapper for wrapper in wrappers if wrapper not in entered]
        return await run_chain(wrappers, lambda _: last(), turn)

    async def _advance(self) -> Reply[Any]:
        turn, earlier = self.turn, self._earlier
        if self._refusal is not None:
            return self._refuse(self._refusal)
        if self.has_begun:
            # Middleware has called `next` again, which goes on with the turn and never repeats it.
            earlier, turn.began, turn.decision = turn.record, None, None
        if earlier is not None and earlier.began.brought and self._would_go_on(earlier):
            _refuse_without_its_caller(turn, earlier.began)
        if turn.ledger.calls:
            await recover(turn, for_message=turn.began is not None)
        if turn.began is not None:
            await begin(turn, turn.began)
        elif earlier is None:
            return Reply("")
        elif turn.decision is not None:
            await self._decide(earlier)
        elif (taken := turn.opening.taken) is not None and taken.item.kind == "result":
            await self._return_to(earlier)
            turn.journal.add(Woken(taken.item.call))
            turn.take_item()
        elif self._may_resume(earlier):
            turn.journal.add(Resumed(earlier.number, turn.opening.after_crash))
            if taken is not None and taken.item.kind == "resume":
                drop_dead_letters(turn, earlier)
                if not earlier.answers(taken.item.id):
                    turn.journal.add(Joined(taken.item.id))
            if turn.parent is None:
                turn.take_item()
            self.has_begun = True
            _check_crashes(turn, earlier)
        elif turn.opening.began is None and (freed := freed_turn(turn)):
            return await self._go_back_to(freed)
        else:
            return self._repeat(earlier)
        self.has_begun = True
        return await self._work()

    def _would_go_on(self, earlier: TurnRecord) -> bool:
        """A runner that lacks what a turn needs has to end it, or would take it up for ever."""
        opening = self.turn.opening
        if opening.held is not None:
            return opening.taken is not None and opening.taken.item.kind == "decision"
        return self.turn.decision is not None or self._may_resume(earlier)

    def _may_resume(self, earlier: TurnRecord) -> bool:
        has_stopped = earlier.status == "failed" or (
            earlier.status == "cancelled" and self.turn.parent is None
        )
        if has_stopped and not self.turn.opening.tries_again:
            return False
        return not _is_over(self.turn.ledger, earlier)

    def _repeat(self, earlier: TurnRecord) -> Reply[Any]:
        """What a turn that is over has answered. If it failed, that is its error."""
        opening = self.turn.opening
        if opening.began is not None and opening.held is None and (error := error_of(earlier)):
            if opening.taken is not None:
                self.turn.take_item()
            raise error
        return self._reply(earlier, repeated=True)

    def _refuse(self, refusal: Exception) -> Reply[Any]:
        turn = self.turn
        if not isinstance(refusal, AskAgain):
            raise refusal
        if turn.parent is not None:
            raise refusal.otherwise
        turn.show(str(refusal), streamed=False)
        usage = Usage.total(turn.ledger.unreported)
        return Reply(str(refusal), None, turn.ledger.pending(), usage, stop_reason="refusal")

    async def _decide(self, earlier: TurnRecord) -> None:
        turn = self.turn
        assert turn.decision is not None
        record, item = await find_item(turn, turn.decision)
        if turn.opening.is_called_off:
            turn.journal.add(Left(earlier.number))
        is_for_later = record.child is not None or await waits_for_its_loop(turn, record)
        if record.child is not None or not is_for_later:
            item = await edited(turn, record, item, turn.decision)
        await self._return_to(earlier)
        if (taken := turn.opening.taken) is not None and taken.item.kind == "decision":
            turn.journal.add(Joined(taken.item.id))
        if not is_for_later:
            decision, turn.decision = turn.decision, None
            await apply_decision(turn, record, item, decision)

    async def _return_to(self, earlier: TurnRecord) -> None:
        turn = self.turn
        if earlier is not turn.record and turn.record.status in ("cancelled", "failed"):
            await set_aside(turn)
        turn.journal.add(Resumed(earlier.number))
        self.has_begun = True

    async def _work(self) -> Reply[Any]:
        turn = self.turn
        if turn.record.began.brought:
            _refuse_without_its_caller(turn, turn.record.began)
        if turn.opened.handoffs and turn.has_handed_off:
            return await self._change_speaker()
        if not (turn.setup.loop.continues or turn.record.is_left) and (
            waiting := waiting_turn(turn)
        ):
            return await self._defer_to(waiting)
        try:
            await _run_loop(turn)
        except Suspended:
            await turn.store_answers()
            self._end("waiting")
            return _with_expired(self._reply(turn.record), turn.ledger)
        if turn.middleware.output:
            await turn.store_answers()
        if turn.opened.handoffs and turn.has_handed_off and _lacks_an_answer(turn):
            return await self._change_speaker()
        self._end("done")
        return self._reply(turn.record)

    async def _change_speaker(self) -> Reply[Any]:
        turn = self.turn
        turn.began = None
        await self._give_floor(turn.record)
        reply = await self._through_middleware(self._work_on)
        if turn.record.status == "running":
            # The new speaker's middleware has answered in its place.
            turn.say(reply.text, output=reply.output)
            await turn.store_answers()
            self._end("done")
            return self._reply(turn.record)
        return reply

    async def _work_on(self) -> Reply[Any]:
        if self.turn.record.status != "running":
            self.turn.journal.add(Resumed(self.turn.ledger.current))
        return await self._work()

    async def _defer_to(self, waiting: TurnRecord) -> Reply[Any]:
        """Answer a message without starting the loop afresh, which would repeat its first steps."""
        turn = self.turn
        turn.began = None
        await recover(turn)
        if turn.ledger.items_of(waiting.number):
            turn.say(STILL_WAITING)
            await turn.store_answers()
            self._end("done")
            return self._reply(turn.record)
        self._end("done")
        return await self._go_back_to(waiting)

    async def _go_back_to(self, earlier: TurnRecord) -> Reply[Any]:
        self.turn.output = None
        self._take_up(earlier)
        self.turn.journal.add(Resumed(earlier.number))
        self.has_begun = True
        return await self._change_speaker()

    def _end(self, status: Ending, error: BaseException | None = None) -> None:
        turn, record = self.turn, self.turn.record
        output = None
        if status == "done" and turn.result is not None:
            output = plain_value(turn.result)
        may_go_on = status != "done" or turn.ledger.calls
        spent = turn.spent if may_go_on else NOTHING_SPENT
        if record.began.brought and (kept := turn.opening.kept) is not None:
            brought = {name: getattr(turn.opening, name) for name in record.began.brought}
            kept[turn.nonce, turn.ledger.current] = brought
            if not may_go_on:
                del kept[turn.nonce, turn.ledger.current]
        problem = None if error is None else StoredError.of(error, turn.opened.view.text)
        if turn.opening.taken is not None:
            turn.take_item()
        sources: tuple[Hit, ...] = ()
        if turn.sources and (may_go_on or (turn.parent is None and record.began.message_id)):
            sources = tuple(
                structs.replace(h, metadata=plain_value(h.metadata)) for h in turn.sources
            )
        if record.began.correspondent is not None:
            self._answer_correspondent(status)
        if turn.ledger.origin is not None:
            deliver_ending(turn, problem)
        if turn.parent is not None and record.files and turn.root.ledger.origin is not None:
            turn.parent.journal.add(Attached(record.files))
        turn.journal.add(
            Ended(status, problem.name if problem else "", output, spent, problem, sources)
        )
        if turn.parent is not None and record.usage:
            turn.parent.journal.add(Spent(Usage.total(record.usage)))

    def _answer_correspondent(self, status: Ending) -> None:
        turn, record = self.turn, self.turn.record
        if status in ("failed", "cancelled"):
            answer_correspondent(turn, record.began, "could not finish with the message.")
        elif status == "done" and record.has_news:
            answer_correspondent(
                turn, record.began, f"answers: {turn.opened.view.text(record.text)}"
            )

    def _reply(self, record: TurnRecord, *, repeated: bool = False) -> Reply[Any]:
        turn = self.turn
        if turn.refusal is not None:
            raise turn.refusal
        result = turn.result
        if result is None and record.output is not None:
            result = record.output
            # A tool that ended the turn has given its own result, in whatever form.
            with suppress(ValueError):
                result = turn.output.load(result) if turn.output else result
        return Reply(
            record.text,
            result,
            turn.ledger.pending(),
            Usage.total(record.usage),
            turn.sources,
            record.stop_reason,
            bool(turn.ledger.paused_by),
            repeated,
            list(record.attachments),
        )


def _with_expired(reply: Reply[Any], ledger: Ledger) -> Reply[Any]:
    """A reply that waits must not look finished because its item ran out before it was given."""
    expired = [item for item in ledger.items_of(ledger.current) if item not in reply.pending]
    return structs.replace(reply, pending=[*reply.pending, *expired]) if expired else reply


def _is_outage_or_shutdown(error: BaseException, held: Held) -> bool:
    """A `CancelledError` may also come from the turn's own code."""
    if isinstance(error, asyncio.CancelledError):
        return held.is_closing()
    return isinstance(error, StoreError)


def _check_crashes(turn: Turn, earlier: TurnRecord) -> None:
    """End an interrupted turn that keeps killing its runner."""
    if turn.opening.held is not None and earlier.crashes > MAX_CRASHES:
        raise LimitExceeded(f"The turn's process died {MAX_CRASHES} times at one step.", "crashes")


def _refuse_without_its_caller(turn: Turn, began: Began) -> None:
    """The agent's own `deps` may be another tenant's, so they never stand in for the caller's."""
    if missing := turn.opening.lacks(began):
        raise ConfigurationError(
            f"Only its caller has the {' and '.join(missing)} that this turn began with. Call "
            f"resume(), or decide, with {'=, '.join(missing)}=."
        )


def _bring_again(turn: Turn, brought: dict[str, Any]) -> None:
    """The handle on which a turn began still has what its caller gave."""
    opening = turn.opening
    if opening.deps is None:
        opening.deps = brought.get("deps")
    if opening.model is None and (model := brought.get("model")) is not None:
        opening.model, turn.model_override = model, resolve_model(model)


def _is_over(ledger: Ledger, earlier: TurnRecord) -> bool:
    if earlier.number != ledger.current or (earlier.is_left and earlier.status != "running"):
        return True
    cleared = [call for call in ledger.calls.values() if call.status == "cleared"]
    # The steps of another turn can be run only by going back to it.
    ready = any(call.turn == earlier.number or not call.step for call in cleared)
    return earlier.status == "done" and not ledger.needs_reply and not ready


def _lacks_an_answer(turn: Turn) -> bool:
    ledger = turn.ledger
    return ledger.needs_reply and not (ledger.closing or ledger.paused_by or turn.record.began.call)


async def _check_client_tools(turn: Turn, began: Began) -> None:
    if "reasoner" not in turn.setup.loop.applies:
        raise ConfigurationError(
            f"{turn.setup.name!r} runs {turn.setup.loop.name}, which would ignore a client's tools."
        )
    speakers = (turn.opened, *turn.opened.handoffs.values())
    own = {tool.name for speaker in speakers for tool in speaker.tools}
    check_client_tools(began.client_tools, {*own, READ_RESULT.name})


def _run_loop(turn: Turn) -> Awaitable[None]:
    record = turn.record
    if record.is_left:
        return _settle_left(turn)
    if (direct := record.began.call) is not None:
        return _call_directly(turn, direct)
    return run_calls(turn) if turn.ledger.paused_by else turn.setup.loop.run(turn)


async def _settle_left(turn: Turn) -> None:
    """Store what became of the calls of a turn that was left. Nothing follows from it."""
    # Imported late, since a sub-agent's turn is work like this.
    from retinue.core.turn.subagents import call_off

    await learn_step_tools(turn)
    for record in [call for call in turn.ledger.calls.values() if call.turn == turn.ledger.current]:
        if record.child is not None and not record.in_background:
            await call_off(turn, record, LAPSED)
        elif record.status == "cleared":
            await run_call(turn, record)
    if turn.ledger.items_of(turn.ledger.current):
        raise Suspended


async def _call_directly(turn: Turn, call: ToolCall) -> None:
    outcome = await turn.call("call", call.name, msgspec.json.decode(call.arguments))
    turn.result = turn.live_results.get(turn.record.steps["call"]["call"], outcome.value)
    if turn.middleware.output and call.name in turn.opened.view.answering_tools:
        # A child's answer is the agent's own words to whoever called for it.
        turn.say(outcome.text, output=turn.result)
