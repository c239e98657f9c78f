"""`@tool`, and how a declared function becomes a `Tool`."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar, Unpack, overload
from weakref import WeakKeyDictionary

from msgspec import structs

from retinue.core.arguments import TypedValidator
from retinue.core.tools.annotations import is_context, parameter_hints, without_partial
from retinue.core.tools.docstrings import read_docstring
from retinue.core.tools.hooks import check_hooks
from retinue.core.tools.tool import Tool, ToolOptions
from retinue.errors import ConfigurationError

F = TypeVar("F", bound=Callable[..., Any])

OPTIONS = "__retinue_options__"
"""The name of the attribute in which `@tool` keeps its options on a function."""
_COMPILED = "__retinue_tool__"
_declared_methods: "WeakKeyDictionary[type, list[str]]" = WeakKeyDictionary()


@overload
def tool(function: F, /, **options: Unpack[ToolOptions]) -> F: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, **options: Unpack[ToolOptions]) -> F | Callable[[F], F]:
    """Declare a function, or a method of a toolkit, as a tool. It stays an ordinary function.

    The tool's schema comes from its type hints, and its descriptions from its docstring. A
    parameter that is annotated `Context` is filled in by Retinue, and the model never sees it.

    Several options take a hook. That is a function, sync or async, which gets by name those of the
    call's arguments that it declares. It may also declare `ctx` (the `Context`), `self` (the role
    or toolkit) and, once there is one, `result`.

    Args:
        function: The function, when the decorator is used without options.
        name: The name that the model sees. The default is the function's.
        was: The tool's earlier name or names, so that calls which wait under them can still run.
        description: What the model is told about the tool. The default comes from the docstring.
        effect: `"read"`, `"idempotent"`, `"write"` (the default) or `"destructive"`. After a crash
            or a timeout, the first two run again, and the others wait for a person.
        approval: Whether a person must approve a call: True, a hook that returns True for the calls
            that need it, or an `Approval`. Destructive tools default to True.
        when: A function of the `Context`. Callers for whom it is false are not offered the tool,
            and cannot call it.
        sequential: True if it must not run at the same time as another sequential call of the turn,
            as when the calls share a database session.
        untrusted: True if its results may hold text that a stranger wrote.
        send: True if it sends data out, or pays. It then needs approval once the conversation has
            seen untrusted content.
        party: Names the service that gets its arguments and gives its results.
        relays: False if what it sends reaches nobody but its `party`. Untrusted content from that
            same party is then no reason to ask for approval.
        echoes: False if its results hold only other people's words, as a search's do, so that links
            in them may be fetched. By default a result may repeat what the model wrote, unless the
            tool `fetches`. A toolkit's attribute of this name is the default for its tools.
        fetches: The name of an argument that holds a URL which the tool will fetch.
        timeout: The seconds for one attempt. By default there is no limit.
        retries: How often a read or idempotent call is repeated after a timeout or a lost
            connection. The default is 1.
        resilience: A `Resilience`, which adds a circuit breaker, a rate limit, a cap on concurrency
            or a fallback.
        guardrails: `Guardrails` that check this tool's arguments and results.
        effect_of: A hook that returns the effect of one call, or None for the declared one. It
            decides only what an interruption or a failure means. Policies see the declared effect.
        hidden: True if only your code may call it. The model does not see it.
        ends_turn: True if its result is the turn's reply and `output`.
        background: True if the turn goes on while it runs. The model is told at once that it has
            started, and the result wakes the agent later.
        personal: True if its results must leave the model's context once other people take part in
            the conversation.
        keep: Keeps its result when old messages are cut from the context. True keeps the latest for
            each set of arguments, and a name keeps the latest of all the tools that share that
            name.
        max_result: The most characters of a result that the model gets at once. The default is
            32,000, and the model can read the rest in parts.
        before: A hook that runs before policies, and may return a dict of arguments to change.
        after: A hook that may return a replacement for the result.
        precondition: A hook that must return True, or the call does not run. The model is then told
            the hook's docstring.
        postcondition: A hook that must return True, or the call fails and its changes to a role's
            state are undone.
        reconcile: A hook that finds out what became of a call whose outcome is unknown. It returns
            the result, `NOT_RUN`, or None if it cannot tell.
        needs: For planners, the facts that must hold before the tool can run.
        adds: For planners, the facts that hold after it has run.
        removes: For planners, the facts that no longer hold after it has run.
        cost: For planners, the cost of this step. The default is 1.
    """
    check_options(options)
    if function is None:
        return lambda function: declare(function, options)
    return declare(function, options)


def check_options(options: Mapping[str, Any]) -> None:
    """Refuse a misspelt keyword, which might have been a safeguard."""
    if unknown := options.keys() - ToolOptions.__optional_keys__:
        raise ConfigurationError(
            f"A tool has no option {', '.join(sorted(unknown))}. "
            f"Its options are: {', '.join(ToolOptions.__annotations__)}."
        )


def declare(function: F, options: Mapping[str, Any]) -> F:
    """Attach `Tool` fields to a function, or to a wrapper if it is in use or cannot take them."""
    if not callable(function):
        raise ConfigurationError(f"Give {function!r} as a keyword, as in @tool(name=...).")
    declared: Any = function
    if (
        not inspect.isfunction(function)
        or hasattr(function, OPTIONS)
        or hasattr(function, _COMPILED)
    ):
        declared = _wrapper(function)
    setattr(declared, OPTIONS, {**getattr(function, OPTIONS, {}), **options})
    return declared  # type: ignore[no-any-return]


def _wrapper(function: Callable[..., Any]) -> Callable[..., Any]:
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    wrapper: Callable[..., Any] = call_async if inspect.iscoroutinefunction(function) else call
    functools.update_wrapper(wrapper, without_partial(function))
    wrapper.__wrapped__ = function  # type: ignore[attr-defined]
    return wrapper


def as_tool(function: Callable[..., Any]) -> Tool:
    """The `Tool` for a function or bound method. Its schema is derived once."""
    if inspect.ismethod(function):
        unbound = method_tool(function.__func__)
        echoes = unbound.echoes
        if echoes is None and isinstance(default := getattr(function.__self__, "echoes", 0), bool):
            echoes = default
        return structs.replace(unbound, function=function, echoes=echoes)
    return _compiled(function, method=False)


def method_tool(function: Callable[..., Any]) -> Tool:
    """The `Tool` for a function whose first parameter is `self`."""
    return _compiled(function, method=True)


async def close_part(part: object) -> None:
    """Await the async `close` of a toolkit or another part, unless that is one of its tools."""
    close = getattr(part, "close", None)
    if inspect.iscoroutinefunction(close) and "close" not in declared_methods(type(part)):
        await close()


def declared_methods(cls: type) -> list[str]:
    """The names of a class's declared methods, in order of definition.

    An override that is not declared itself keeps its base's declaration, and with it any
    approval rule.
    """
    if cls not in _declared_methods:
        names = {}
        for base in reversed(cls.__mro__):
            for name, member in vars(base).items():
                function = getattr(member, "__func__", member)
                if inspect.isfunction(function) and hasattr(function, OPTIONS):
                    names[name] = getattr(function, OPTIONS)
                elif inspect.isfunction(function) and name in names:
                    setattr(function, OPTIONS, names[name])
                else:
                    names.pop(name, None)
        _declared_methods[cls] = list(names)
    return _declared_methods[cls]


def toolkit_tools(toolkit: object) -> Iterator[Tool]:
    """The tools of an object with `@tool` methods."""
    for name in declared_methods(type(toolkit)):
        yield as_tool(getattr(toolkit, name))


def _compiled(function: Callable[..., Any], *, method: bool) -> Tool:
    cached: Tool | None = getattr(function, _COMPILED, None)
    # `functools.wraps` copies attributes, so a wrapper may carry the tool of what it wraps.
    if cached is not None and cached.function is function:
        return cached
    compiled = _compile(function, method=method)
    with suppress(AttributeError):
        setattr(function, _COMPILED, compiled)
    return compiled


def _compile(function: Callable[..., Any], *, method: bool) -> Tool:
    from retinue.core.types import REQUIRED, arguments_shape

    original = without_partial(function)
    options = dict(getattr(original, OPTIONS, {}))
    name = options.setdefault("name", getattr(original, "__name__", type(original).__name__))
    if name == "<lambda>":
        raise ConfigurationError("A lambda needs a name: tool(lambda ...: ..., name='...').")
    if inspect.isgeneratorfunction(original) or inspect.isasyncgenfunction(original):
        raise ConfigurationError(f"The tool {name!r} is a generator. Return its result instead.")
    summary, descriptions = read_docstring(original)
    hints = parameter_hints(function)
    if getattr(original, "__annotations__", {}).get("return") in (Tool, "Tool"):
        raise ConfigurationError(f"{name} makes a tool. Call it: {name}().")
    # What a partial has bound is the application's, and not the model's to change.
    bound = function.keywords if isinstance(function, functools.partial) else {}
    fields = {}
    closed = True
    for parameter in list(inspect.signature(function).parameters.values())[int(method) :]:
        hint = hints.get(parameter.name, Any)
        if parameter.kind is parameter.VAR_KEYWORD:
            closed = False
        elif parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
            raise ConfigurationError(
                f"The parameter {parameter.name!r} of {name!r} cannot be passed by name, "
                "as a tool's must."
            )
        elif is_context(hint):
            options["context_parameter"] = parameter.name
        elif parameter.name not in bound:
            default = REQUIRED if parameter.default is parameter.empty else parameter.default
            fields[parameter.name] = (hint, default, descriptions.get(parameter.name))
    try:
        shape = arguments_shape(fields, closed=closed or bool(bound))
    except ConfigurationError:
        _blame_parameter(name, fields)
        raise
    options.setdefault("description", summary)
    compiled = Tool(
        function=function, parameters=shape.schema, validator=TypedValidator(shape), **options
    )
    check_hooks(compiled)
    return compiled


def _blame_parameter(name: str, fields: Mapping[str, tuple[Any, Any, str | None]]) -> None:
    from retinue.core.types import Shape

    for parameter, (hint, _, _) in fields.items():
        try:
            Shape(hint)
        except ConfigurationError as error:
            message = f"The parameter {parameter!r} of the tool {name!r}: {error}"
            raise ConfigurationError(message) from error
