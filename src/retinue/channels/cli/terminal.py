"""The interactive terminal."""

import getpass
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, nullcontext, suppress
from typing import Any

from rich.console import Console
from rich.text import Text

from retinue import Conversation, DecisionError, Event, Job, Pending, Reply, RetinueError, TextDelta
from retinue._support.runtime import run_sync
from retinue.channels.cli.display import TurnView, item_text, printable
from retinue.channels.cli.keyboard import Keyboard
from retinue.channels.cli.prompt import Prompt
from retinue.channels.forms import describe, fields_of, value_of
from retinue.channels.gateway.commands import feedback_of, parse_feedback
from retinue.core.stores import ConversationKey

_HELP = (
    "/new starts afresh, /pending shows what waits, /resume goes on, /quit leaves\n"
    "/good, /bad and /correct TEXT give feedback on the last answer"
)
_COMMAND = re.compile(r"/[a-z?]+")


class Terminal:
    """A person at a terminal, in one conversation at a time.

    A message is answered in a direct call. A line typed meanwhile is posted, to steer that turn.
    """

    def __init__(self, conversation: Conversation, attachments: list[str]) -> None:
        self.conversation = conversation
        self._attachments = attachments
        self._out = Console()
        self._err = Console(stderr=True)
        self._user = local_user()
        self._keyboard = Keyboard()
        self._prompt = Prompt()
        self._has_inbox = getattr(conversation.store, "inbox", None) is not None
        self._corrections: list[str] = []
        self._commands: list[str] = []
        self._is_conversing = False
        self._leaves_at_once = False

    @contextmanager
    def attending(self) -> Iterator[None]:
        """While this is open, the conversation's timers, events and results get their turns."""
        stack = AsyncExitStack()
        if self._has_inbox:
            run_sync(stack.enter_async_context(self._running()))
        try:
            yield
        except BaseException:
            self._leaves_at_once = True
            raise
        finally:
            run_sync(stack.aclose())

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        async def dispatch(key: ConversationKey) -> None:
            # Nobody here would see another conversation's answer, so its work stays in its inbox.
            if key == self.conversation.key:
                await runner.work(key)

        agent = self.conversation.agent
        async with agent.running(around=self._show_woken, dispatch=dispatch) as runner:
            yield
            if not self._leaves_at_once:
                # This waits for background calls, whose results are then answered.
                await agent.close()
                await runner.work(self.conversation.key)

    async def _show_woken(
        self, job: Job, next: Callable[[Job], Awaitable[Reply[Any]]]
    ) -> Reply[Any]:
        """Show a turn that no call of ours waits for, above whatever is being typed."""
        view = TurnView(self._out, self._err)

        def draw(event: Event) -> None:
            if isinstance(event, TextDelta):
                view(event)
                return
            with self._prompt.set_aside():
                view(event)

        job.listen(draw)
        try:
            reply = await next(job)
        except RetinueError as error:
            with self._prompt.set_aside():
                self.tell(self.conversation.agent.view.text(str(error)), "red")
            raise
        if _for_a_person(reply.pending) and job.id not in self._corrections:
            with self._prompt.set_aside():
                self.tell("Something waits for you. /pending shows it.", "yellow")
        return reply

    def tell(self, text: str, style: str = "dim") -> None:
        """Say something that is no part of the conversation."""
        self._err.print(Text(printable(text), style), soft_wrap=True)

    def introduce(self) -> None:
        """Say which model answers. A local one is loaded now, so that its progress shows."""
        model = self.conversation.agent.setup.model
        if load := getattr(model, "load", None):
            load()
        if model is not None:
            self.tell(f"Model: {model.profile.name}")

    def send(self, message: str) -> Reply[Any]:
        """Run a turn, and show it."""
        attachments, self._attachments = self._attachments, []
        chat = self.conversation.chat_sync
        return self._show(chat, message, user=self._user, attachments=attachments)

    def _show(self, turn: Callable[..., Reply[Any]], *arguments: Any, **options: Any) -> Reply[Any]:
        steers = self._is_conversing and self._has_inbox
        try:
            with self._keyboard.listening(self._correct) if steers else nullcontext():
                with TurnView(self._out, self._err, lambda: self._keyboard.typed) as view:
                    reply = turn(*arguments, sink=view, **options)
                # A correction that came too late for that turn gets one of its own.
                while self._corrections:
                    with suppress(RetinueError):
                        reply = self.conversation.reply_to_sync(self._corrections[0])
                    del self._corrections[0]
            return reply
        except RetinueError as error:
            # Whoever catches it prints its message, which may quote the model or a tool.
            error.args = (self.conversation.agent.view.text(str(error)),)
            raise
        finally:
            self._corrections.clear()

    def _correct(self, line: str) -> None:
        """Steer the running turn with a line. A command waits for the prompt."""
        if _COMMAND.fullmatch(line) or parse_feedback(line):
            self._commands.append(line)
            return
        self._out.print(Text(printable(f"> {line}")), soft_wrap=True)
        try:
            id = self.conversation.post_sync(line, user=self._user, when_busy="steer")
        except RetinueError as error:
            self._out.print(Text(printable(f"That was not sent. {error}"), "red"))
        else:
            self._corrections.append(id)

    def _next_line(self) -> str:
        if self._commands:
            return self._commands.pop(0)
        typed, self._keyboard.typed = self._keyboard.typed, ""
        try:
            return self._prompt.ask("> " if sys.stdin.isatty() else "", typed).strip()
        except KeyboardInterrupt:
            self.tell("\nCtrl-D or /quit leaves.")
            return ""

    def converse(self) -> int:
        """Read and answer lines until the person leaves."""
        self._is_conversing = True
        self.tell(f"Conversation {self.conversation.id}\n{_HELP}")
        line = "/pending"
        with suppress(EOFError):
            while line not in ("/quit", "/exit"):
                try:
                    self._handle(line)
                except RetinueError as error:
                    self.tell(str(error), "red")
                except KeyboardInterrupt:
                    self.conversation.cancel_sync()
                    self.tell("\nStopped.")
                line = self._next_line()
        return 0

    def _handle(self, line: str) -> None:
        if line == "/new":
            self.conversation = self.conversation.agent.conversation()
            self.tell(f"Conversation {self.conversation.id}")
        elif line == "/pending":
            items = self.conversation.pending_sync()
            for item in items:
                if item.kind == "signal":
                    self.tell(f"{item_text(item)} waits for the signal {item.subject!r}.")
            self._settle(items)
        elif line == "/resume":
            self._settle(self._show(self.conversation.resume_sync).pending)
        elif command := parse_feedback(line):
            self.conversation.feedback_sync(by=self._user, **feedback_of(command))
            self.tell("Noted.")
        elif _COMMAND.fullmatch(line):
            self.tell(_HELP)
        elif line:
            self._settle(self.send(line).pending)

    def _settle(self, items: list[Pending]) -> None:
        asked = set()
        while item := next((item for item in _for_a_person(items) if item.id not in asked), None):
            asked.add(item.id)
            if (reply := self._ask_about(item)) is not None:
                items = reply.pending

    def _ask_about(self, item: Pending) -> Reply[Any] | None:
        if item.form is not None:
            return self._fill_in(item, item.form)
        conversation = self.conversation
        self.tell(f"{item_text(item)}\n{item.reason}", "yellow")
        if item.kind == "unknown_outcome":
            question = "Did it happen? [d]one, [r]un again, [n]o, leave it"
            answer = self._choose(question, "done", "run again", "no")
        else:
            answer = self._choose("Approve? [y]es, [n]o")
        if answer in ("run again", "yes"):
            return self._decide(conversation.approve_sync, item)
        if answer == "done":
            result = self._prompt.ask("What was the result? ") or "It was done."
            return self._decide(conversation.resolve_sync, item, result=result)
        if answer == "no":
            return self._decide(conversation.deny_sync, item, reason=self._prompt.ask("Why? "))
        return None

    def _decide(self, how: Callable[..., Reply[Any]], item: Pending, **options: Any) -> Reply[Any]:
        return self._show(how, item.id, by=self._user, **options)

    def _fill_in(self, item: Pending, form: dict[str, Any]) -> Reply[Any] | None:
        """Ask a tool's question, field by field, until the answer fits or the person gives up."""
        conversation = self.conversation
        self.tell(f"{item.tool} asks: {item.reason}", "yellow")
        verb = "Answer" if fields_of(form) else "Approve"
        while True:
            choice = self._choose(f"{verb}? [y]es, [n]o")
            if choice == "no":
                return self._decide(conversation.deny_sync, item)
            if not choice:
                return None
            answer = {}
            for name, field in fields_of(form).items():
                proposed = item.arguments.get(name, field.get("default"))
                hint = "" if proposed is None else f" [{proposed}]"
                if text := self._prompt.ask(printable(f"{describe(name, field)}{hint}: ")).strip():
                    answer[name] = value_of(text, field)
                elif proposed is not None:
                    answer[name] = proposed
            try:
                return self._decide(conversation.approve_sync, item, arguments=answer)
            except DecisionError as error:
                self.tell(str(error), "red")

    def _choose(self, question: str, *words: str) -> str:
        """One of the words, which are yes and no by default; empty for later."""
        while answer := self._prompt.ask(f"{question}, or Enter for later: ").strip().lower():
            for word in words or ("yes", "no"):
                if answer in (word, word[0]):
                    return word
            if answer in ("/quit", "/exit"):
                raise EOFError
        return ""


def _for_a_person(items: list[Pending]) -> list[Pending]:
    return [item for item in items if item.kind != "signal"]


def local_user() -> str:
    """The name of whoever runs this process."""
    try:
        return getpass.getuser()
    except (OSError, KeyError):
        return "terminal"
