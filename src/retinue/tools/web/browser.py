"""A real browser, for pages that need scripts or forms.

A click or an entry has two steps. The first only checks that it can be done, and fails with
`ToolError`. Once the second has begun the page may have acted, so any failure is `OutcomeUnknown`.
"""

import asyncio
import atexit
import mimetypes
import os
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from operator import methodcaller
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from pydantic import Field

from retinue import Attachment, Context, OutcomeUnknown, ToolError, tool
from retinue._support.resilience import require_positive
from retinue._support.runtime import after_fork, disown, in_thread, service_loop
from retinue.core.net.fetch import Fetcher
from retinue.tools.support.workspace import DEFAULT_ROOT, InFolder, Root
from retinue.tools.web import elements
from retinue.tools.web.chromium import Chromium
from retinue.tools.web.elements import Action
from retinue.tools.web.outline import Ref, find, outline
from retinue.tools.web.pages import fetcher_for, with_scheme
from retinue.tools.web.session import Session

T = TypeVar("T")
Accepted: TypeAlias = Annotated[
    dict[str, str] | None,
    Field(description='The exact text of each dialog to accept, with what to type in it, or "".'),
]
Prepare: TypeAlias = Callable[[Session], Awaitable[list[Action]]]

_ADVICE = {
    "Download is starting": "That is a file. Use browser_download on a link to it.",
    "ERR_CACHE_MISS": "That page was the answer to a form, which is not sent again.",
}
# Playwright takes no more than this in one upload.
_MAX_UPLOAD = 50 * 10**6
_CLOSING_SECONDS = 10


class Browser(InFolder):
    """Drives a headless Chromium, which reaches public addresses and those in `allow`.

    Args:
        root: The folder that uploads come from, and downloads go to.
        program: The browser, if it is not on the PATH under a usual name.
        sessions: How many conversations keep their tabs and cookies. The longest idle loses them.
        timeout: Seconds for one step.
        sandbox: Whether Chromium uses its own sandbox, which some containers do not permit.
    """

    reaches_outside = True
    requires = ("browser", "playwright")

    def __init__(
        self,
        root: Root = DEFAULT_ROOT,
        *,
        allow: Collection[str] = (),
        fetcher: Fetcher | None = None,
        program: str | None = None,
        sessions: int = 8,
        timeout: float = 30,
        sandbox: bool = True,
    ) -> None:
        super().__init__(root)
        require_positive(sessions=sessions, timeout=timeout)
        self._fetcher = fetcher_for(allow, fetcher)
        self._new_chromium = partial(Chromium, self._fetcher, program, sessions, sandbox)
        self._chromium = self._new_chromium()
        self._timeout = timeout
        self._in_use = False
        after_fork(self._leave_parent)

    def _leave_parent(self) -> None:
        disown(self._chromium)
        atexit.unregister(self._close_at_exit)
        self._chromium, self._in_use = self._new_chromium(), False

    @tool(effect="read", untrusted=True, fetches="url", echoes=False)
    async def browser_open(self, context: Context[Any], url: str, new_tab: bool = False) -> str:
        """Open a page and get its outline. To follow a link, open its address exactly as shown."""
        await self._fetcher.check(with_scheme(url))

        async def go(session: Session) -> str:
            if new_tab:
                await session.context.new_page()
            return await outline(session, await _go(session, url))

        return await self._run(context, go)

    @tool(effect="read", untrusted=True, echoes=False)
    async def browser_read(self, context: Context[Any], tab: int | None = None) -> str:
        """Get the outline of the open page again, or switch to the tab with this number."""

        async def read(session: Session) -> str:
            if tab is not None:
                session.choose(tab)
            return await outline(session)

        return await self._run(context, read)

    @tool(effect="read", untrusted=True, echoes=False)
    async def browser_close_tab(self, context: Context[Any], tab: int) -> str:
        """Close a tab, and get the outline of the one that was used last."""

        async def close(session: Session) -> str:
            await session.tab(tab).close()
            return await outline(session) if session.tabs else "No tab is open now."

        return await self._run(context, close)

    @tool(effect="read", untrusted=True, echoes=False)
    async def browser_back(self, context: Context[Any], forward: bool = False) -> str:
        """Go back one page in this tab, or forward."""

        async def go(session: Session) -> str:
            if not await _has_history(session, 1 if forward else -1):
                raise ToolError(f"This tab has no {'later' if forward else 'earlier'} page.")
            move = methodcaller("go_forward" if forward else "go_back")
            return await outline(session, await session.navigate(move))

        return await self._run(context, go)

    @tool(effect="read", untrusted=True, echoes=False)
    async def browser_scroll(
        self,
        context: Context[Any],
        direction: Literal["down", "up", "left", "right", "top", "bottom"] = "down",
        ref: Ref | None = None,
    ) -> str:
        """Scroll the page, or the panel that holds `ref`, to load more or to take a screenshot."""

        async def scroll(session: Session) -> str:
            element = await find(session, ref) if ref else (await session.page()).locator(":root")
            session.note(await elements.scroll(element, direction))
            return await outline(session)

        return await self._run(context, scroll)

    @tool(effect="read", untrusted=True, echoes=False)
    async def browser_screenshot(self, context: Context[Any]) -> Attachment:
        """Look at the visible part of the open page."""

        async def take(session: Session) -> bytes:
            return await (await session.page()).screenshot()

        picture = await self._run(context, take)
        return Attachment.from_bytes(picture, "image/png", name="screenshot.png", untrusted=True)

    @tool(untrusted=True, send=True, echoes=True)
    async def browser_click(self, context: Context[Any], ref: Ref, accept: Accepted = None) -> str:
        """Click a button, a box or another element."""

        async def prepare(session: Session) -> list[Action]:
            element = await find(session, ref)
            await element.click(trial=True)
            return [element.click]

        return await self._act(context, accept, prepare)

    @tool(untrusted=True, send=True, echoes=True)
    async def browser_fill(
        self,
        context: Context[Any],
        ref: Ref,
        text: str,
        submit: bool = False,
        accept: Accepted = None,
    ) -> str:
        """Replace a field's text, or choose a drop-down's option. `submit` then presses Enter."""

        async def prepare(session: Session) -> list[Action]:
            element = await find(session, ref)
            entry = await elements.entry(element, text)
            return [entry, partial(element.press, "Enter")] if submit else [entry]

        return await self._act(context, accept, prepare)

    @tool(untrusted=True, send=True, echoes=True)
    async def browser_press(
        self,
        context: Context[Any],
        ref: Ref,
        keys: Annotated[list[str], Field(min_length=1, max_length=100)],
        accept: Accepted = None,
    ) -> str:
        """Focus an element, and press keys such as `ArrowDown`, `Escape` or `Control+a`."""
        for key in keys:
            elements.check_key(key)

        async def prepare(session: Session) -> list[Action]:
            element = await find(session, ref)
            presses = [partial(element.page.keyboard.press, key) for key in keys]
            return [partial(elements.focus, element), *presses]

        return await self._act(context, accept, prepare)

    @tool(untrusted=True, send=True, echoes=True)
    async def browser_accept(self, context: Context[Any], url: str, accept: Accepted) -> str:
        """Open a page that asks a question as it loads, and say yes to it."""
        await self._fetcher.check(with_scheme(url))

        async def prepare(session: Session) -> list[Action]:
            return [partial(_go, session, url)]

        return await self._act(context, accept, prepare)

    @tool(untrusted=True, send=True, echoes=True)
    async def browser_upload(
        self,
        context: Context[Any],
        ref: Ref,
        paths: Annotated[list[str], Field(min_length=1)],
        accept: Accepted = None,
    ) -> str:
        """Give files from the working folder to a file field, or to a button that asks for some."""
        files = await in_thread(self._read_files, paths)

        async def prepare(session: Session) -> list[Action]:
            return [await elements.upload(session, await find(session, ref), files, self._timeout)]

        return await self._act(context, accept, prepare)

    @tool(untrusted=True, send=True, echoes=True)
    async def browser_download(
        self, context: Context[Any], ref: Ref, to: str, accept: Accepted = None
    ) -> str:
        """Click a link or a button, and save what it gives as a new file in the working folder."""
        self.workspace.vacant(to)
        received: list[bytes] = []

        async def prepare(session: Session) -> list[Action]:
            element, limit = await find(session, ref), self._fetcher.max_bytes
            return [await elements.download(session, element, received, limit, self._timeout)]

        page = await self._act(context, accept, prepare)
        if not received:
            return page
        try:
            saved = await in_thread(self.workspace.save, to, received[0])
        except ToolError as error:
            # The click has happened, so this must not look like a call that did nothing.
            saved = f"[That was clicked, and nothing was saved. {error}]"
        return f"{saved}\n\n{page}"

    async def close(self) -> None:
        """End the browser. It starts again if it is needed."""
        if self._in_use:
            self._in_use = False
            atexit.unregister(self._close_at_exit)
            closing = asyncio.run_coroutine_threadsafe(self._chromium.close(), service_loop())
            await asyncio.wrap_future(closing)

    def _close_at_exit(self) -> None:
        closing = asyncio.run_coroutine_threadsafe(self._chromium.close(), service_loop())
        with suppress(TimeoutError):
            closing.result(_CLOSING_SECONDS)

    def _read_files(self, paths: list[str]) -> list[dict[str, Any]]:
        """Chromium gets contents and never a path, which could lead elsewhere when it is read."""
        files = [self.workspace.file(path) for path in paths]
        if sum(file.stat().st_size for file in files) > _MAX_UPLOAD:
            raise ToolError(f"An upload can have at most {_MAX_UPLOAD:,} bytes.")
        return [
            {
                "name": os.path.basename(path),
                "mimeType": mimetypes.guess_type(path)[0] or "application/octet-stream",
                "buffer": file.read_bytes(),
            }
            for path, file in zip(paths, files, strict=True)
        ]

    async def _act(self, context: Context[Any], accept: Accepted, prepare: Prepare) -> str:
        from playwright.async_api import Error

        async def act(session: Session) -> str:
            actions = await prepare(session)
            session.answers = {
                " ".join(text.split()): typed for text, typed in (accept or {}).items()
            }
            try:
                for action in actions:
                    await action()
            except Error as error:
                raise OutcomeUnknown(_reason(error.message, session)) from None
            try:
                return await outline(session)
            except (Error, ToolError):
                return "That was done, but the page cannot be read yet. Use browser_read."

        return await self._run(context, act)

    async def _run(self, context: Context[Any], step: Callable[[Session], Awaitable[T]]) -> T:
        """Playwright belongs to one loop, and callers' loops come and go."""
        if not self._in_use:
            self._in_use = True
            atexit.register(self._close_at_exit)
        owner = (id(context.turn.store), context.turn.key, context.turn.journal.nonce)
        running = asyncio.run_coroutine_threadsafe(self._in_session(owner, step), service_loop())
        return await asyncio.wrap_future(running)

    async def _in_session(self, owner: Any, step: Callable[[Session], Awaitable[T]]) -> T:
        from playwright.async_api import Error

        async with self._chromium.session(owner) as session:
            session.begin_call(self._timeout)
            try:
                # A script that never yields would hold up calls that have no limit of their own.
                async with asyncio.timeout(self._timeout * 3):
                    return await step(session)
            except Error as error:
                raise ToolError(_reason(error.message, session)) from None
            except TimeoutError:
                await (await session.page()).close()
                raise OutcomeUnknown("The page stopped answering, and was closed.") from None
            finally:
                session.answers = {}


async def _go(session: Session, url: str) -> int | None:
    return await session.navigate(lambda page: page.goto(with_scheme(url)))


async def _has_history(session: Session, step: int) -> bool:
    """Whether the tab has a page that many steps away. The blank one that it began with is none."""
    tools = await session.context.new_cdp_session(await session.page())
    history = await tools.send("Page.getNavigationHistory")
    await tools.detach()
    addresses = dict(enumerate(entry["url"] for entry in history["entries"]))
    return bool(addresses.get(history["currentIndex"] + step, "about:blank") != "about:blank")


def _reason(message: str, session: Session) -> str:
    advice = [text for sign, text in _ADVICE.items() if sign in message]
    return " ".join([*sorted(session.proxy.refusals), *(advice or [message.partition("\n")[0]])])
