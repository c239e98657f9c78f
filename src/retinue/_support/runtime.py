"""Crossing between sync and async code."""

import asyncio
import atexit
import contextvars
import functools
import inspect
import os
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Generic, ParamSpec, TypeVar
from weakref import WeakMethod

from retinue._support import hosts

T = TypeVar("T")
P = ParamSpec("P")

MAX_THREADS = 512
_SHUTDOWN_SECONDS = 10
# The name of the one long-lived loop that serves sync callers.
_BACKGROUND = "retinue-loop"
_SERVICES = "retinue-services"

_fork_hooks: dict[int, "WeakMethod[Callable[[], None]]"] = {}


def after_fork(method: Callable[[], None]) -> None:
    """Call a bound method in each forked child, for as long as its object lives."""
    hooks = _fork_hooks
    hook = WeakMethod(method, lambda dead: hooks.pop(id(dead), None))
    hooks[id(hook)] = hook


def _run_fork_hooks() -> None:
    for hook in list(_fork_hooks.values()):
        if method := hook():
            method()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_run_fork_hooks)


def disown(inherited: object) -> None:
    """In a forked child, keep what holds the parent's connections from ever being finalised.

    The sockets, and the loop's list of them in the kernel, are shared with the parent. A finaliser
    would say goodbye to the server, or make the parent's loop deaf. A global would not do to hold
    the object, since Python clears those at exit.
    """
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


class _Workers:
    """The loops and the thread pool of this process, each started on first use."""

    def __init__(self) -> None:
        self._start_afresh()
        after_fork(self._leave_parent)

    def _leave_parent(self) -> None:
        # Threads end at a fork, but greenlets go on, and would read from the parent's sockets.
        for greenlet in self.greenlets:
            sys.modules["gevent"].kill(greenlet, SystemExit)
        disown(self.loops)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.lock = threading.RLock()
        self.greenlets: list[Any] = []
        self.loops: dict[str, asyncio.AbstractEventLoop] = {}
        self.pool = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="retinue")

    def loop(self, name: str) -> asyncio.AbstractEventLoop:
        with self.lock:
            if name not in self.loops:
                hosts.confine_loops_to_greenlets()
                loop = self.loops[name] = asyncio.new_event_loop()
                threading.Thread(target=self._serve, args=[loop], name=name, daemon=True).start()
            return self.loops[name]

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        if hosts.threads_are_greenlets():
            self.greenlets.append(sys.modules["gevent"].getcurrent())
        process = os.getpid()
        while os.getpid() == process:
            # These stop a loop, though they are meant for the caller that waits for their task.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    def stop(self) -> None:
        for name in sorted(self.loops, key=lambda name: name == _SERVICES):
            asyncio.run_coroutine_threadsafe(_wind_down(), self.loops[name]).result()


async def _wind_down() -> None:
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks, timeout=_SHUTDOWN_SECONDS)
    await asyncio.get_running_loop().shutdown_asyncgens()


_workers = _Workers()
atexit.register(_workers.stop)


def service_loop() -> asyncio.AbstractEventLoop:
    """A loop for connections that outlive their callers' loops. Users' code never runs on it."""
    return _workers.loop(_SERVICES)


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine from sync code, even in a thread whose own loop is running."""
    here = threading.current_thread().name
    # A background loop that waited for itself would wait for ever, so it has another below it.
    loop = _workers.loop(f"{here}+" if here.startswith(_BACKGROUND) else _BACKGROUND)
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        # A Ctrl-C that comes just before a wait begins is only noticed when that wait ends.
        while not future.done():
            with suppress(TimeoutError):
                future.exception(timeout=0.25)
        return future.result()
    except KeyboardInterrupt:
        future.cancel()
        raise


def blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """The sync form of an async function or method."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return run_sync(function(*args, **kwargs))

    return call


async def in_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run blocking code in Retinue's thread pool, with the caller's context variables."""
    context = contextvars.copy_context()

    def call() -> T:
        try:
            return context.run(function, *args, **kwargs)
        except StopIteration as error:
            # A future cannot carry StopIteration, and whoever awaits it would hang.
            raise RuntimeError("The function raised StopIteration.") from error
        finally:
            hosts.release_django_connections()

    return await asyncio.get_running_loop().run_in_executor(_workers.pool, call)


async def call_anywhere(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function: on this loop if it is async, in a thread if it may block."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    return await resolved(await in_thread(function, *args, **kwargs))


async def call_hook_safely(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's short function on this loop, which is far cheaper than a thread.

    Under Django a sync one does get a thread, since it may use the ORM.
    """
    if hosts.uses_django() and not _is_our_own(function):
        return await call_anywhere(function, *args, **kwargs)
    result = function(*args, **kwargs)
    return await result if inspect.isawaitable(result) else result


def _is_our_own(function: Callable[..., Any]) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__module__", "")).startswith("retinue.")


async def resolved(value: T | Awaitable[T]) -> T:
    """The value itself, awaited first if need be."""
    return await value if inspect.isawaitable(value) else value


async def run_all(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run concurrently. The first error cancels the rest and is raised as itself.

    Nothing is still running when this returns or raises. It does not use `asyncio.TaskGroup`,
    which before Python 3.13 can leave the calling task marked as cancelled after one of its tasks
    has failed. A later timeout in that task would then surface as a raw `CancelledError`.
    """
    waiting = list(coroutines)
    if len(waiting) == 1:
        return [await waiting[0]]
    tasks = [asyncio.create_task(coroutine) for coroutine in waiting]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        await _stop_all(tasks)
        raise


async def _stop_all(tasks: "list[asyncio.Task[T]]") -> None:
    """Cancel tasks and wait for their clean-up, even if the caller is cancelled meanwhile."""
    for task in tasks:
        if not task.cancelling():
            task.cancel()
    interruption = None
    while not all(task.done() for task in tasks):
        try:
            await asyncio.wait(tasks)
        except asyncio.CancelledError as cancelled:
            interruption = cancelled
    if interruption is not None:
        raise interruption


def settle_threadsafe(future: "asyncio.Future[Any]", outcome: object = None) -> bool:
    """Give a future its result or exception from any thread. False if its loop has closed."""
    try:
        future.get_loop().call_soon_threadsafe(_settle, future, outcome)
    except RuntimeError:
        return False
    return True


def _settle(future: "asyncio.Future[Any]", outcome: object) -> None:
    if future.done():
        return
    if isinstance(outcome, BaseException):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)


class LoopLocal(Generic[T]):
    """One resource for each event loop, closed when that loop shuts down."""

    def __init__(self, create: Callable[[], T], close: Callable[[T], Awaitable[None]]) -> None:
        self._create = create
        self._close = close
        self._open: dict[asyncio.AbstractEventLoop, tuple[T, AsyncGenerator[None, None]]] = {}
        atexit.register(self._close_abandoned, at_exit=True)
        after_fork(self._leave_parent)

    def _leave_parent(self) -> None:
        disown(self._open)
        self._open = {}

    async def get(self) -> T:
        """The running loop's resource."""
        loop = asyncio.get_running_loop()
        if loop not in self._open:
            self._close_abandoned()
            resource = self._create()
            keeper = self._keep(loop, resource)
            self._open[loop] = (resource, keeper)
            await anext(keeper)
        return self._open[loop][0]

    async def _keep(
        self, loop: asyncio.AbstractEventLoop, resource: T
    ) -> AsyncGenerator[None, None]:
        # A loop has no shutdown hook, but it does finalise its async generators.
        try:
            yield
        finally:
            self._open.pop(loop, None)
            await self._close(resource)

    def _close_abandoned(self, *, at_exit: bool = False) -> None:
        """Close what belongs to loops that ended without finalising their generators."""
        for loop, (_, keeper) in list(self._open.items()):
            if loop.is_closed():
                closing = keeper.aclose()
                try:
                    closing.send(None)
                except (StopIteration, RuntimeError):
                    continue
            elif at_exit and not loop.is_running():
                loop.run_until_complete(keeper.aclose())
