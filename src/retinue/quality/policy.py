"""Rules on what an agent may do, enforced in the tool pipeline whatever the model says."""

import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal, TypeAlias, TypedDict, Unpack, get_args

from retinue import Approval, ConfigurationError, Invocation, Setup, Tool, Verdict
from retinue._support.runtime import call_hook_safely
from retinue.core.tools import Effect, Hook, plain_value
from retinue.core.turn import READ_RESULT, Waivable, provenance_concern, untrusted_sources

Autonomy: TypeAlias = Literal["manual", "cautious", "supervised", "full"]
"""How much an agent may do without asking a person.

`"manual"` asks for every call, and `"cautious"` for all but reads. `"supervised"` asks for calls
that send or are destructive, as the first two do too. `"full"` also waives a tool's own `approval`,
but not the provenance rule.
"""
Action: TypeAlias = Literal["allow", "ask", "deny"]
Level: TypeAlias = Autonomy | Callable[[Invocation], Autonomy | Awaitable[Autonomy | None] | None]
Names: TypeAlias = str | Collection[str]

AUTONOMY_LEVELS: tuple[Autonomy, ...] = get_args(Autonomy)
"""The levels of `Autonomy`, from the strictest to the freest."""


class Conditions(TypedDict, total=False):
    """What a call must have for a rule to apply. All that are given must hold.

    Attributes:
        effect: One of these effects.
        send: Whether the tool sends data out.
        user: One of these callers.
        role: A caller with any of these roles.
        tainted: Whether untrusted content has entered the conversation.
        arguments: By name: a value, a set of values, or a compiled pattern that matches in full.
        when: A predicate that gets, by name, the arguments that it declares, and `ctx`.
    """

    effect: Effect | Collection[Effect]
    send: bool
    user: Names
    role: Names
    tainted: bool
    arguments: Mapping[str, Any]
    when: Hook


class Rule:
    """A verdict for the calls that fit. `allow`, `ask` and `deny` make one."""

    def __init__(self, verdict: Verdict, tools: Collection[str], conditions: Conditions) -> None:
        for name in conditions:
            _check_choice("condition", name, list(Conditions.__annotations__))
        if not all(isinstance(name, str) for name in tools):
            raise ConfigurationError("A rule takes the names of tools: deny('shell', 'git_*').")
        if any(map(callable, conditions.get("arguments", {}).values())):
            raise ConfigurationError("`arguments` takes values. Give a function as when=...")
        self.verdict = verdict
        self._tools = tools
        self._conditions = conditions
        self._effects = _as_set(conditions.get("effect"))
        self._users = _as_set(conditions.get("user"))
        self._roles = _as_set(conditions.get("role"))
        for effect in self._effects or ():
            _check_choice("effect", effect, get_args(Effect))

    def check_arguments(self, tools: Mapping[str, Tool]) -> None:
        """Refuse an argument that none of the rule's tools has, if all of those are known."""
        if not self._tools or any(name not in tools for name in self._tools):
            return
        schemas = [tools[name].parameters for name in self._tools]
        if any(schema.get("additionalProperties") for schema in schemas):
            return
        for name in self._conditions.get("arguments", ()):
            if not any(name in schema.get("properties", ()) for schema in schemas):
                raise ConfigurationError(
                    f"{' or '.join(self._tools)} has no argument {name!r}, so a rule about that "
                    "would never apply."
                )

    async def applies(self, call: Invocation) -> bool:
        """Whether a call fits."""
        conditions = self._conditions
        if not (self._fits_tool(call.tool) and self._fits_caller(call)):
            return False
        for name, wanted in conditions.get("arguments", {}).items():
            if not self._fits_argument(call.arguments.get(name), wanted):
                return False
        if "tainted" in conditions and conditions["tainted"] != bool(untrusted_sources(call)):
            return False
        return "when" not in conditions or bool(await call.run_hook(conditions["when"]))

    def _fits_tool(self, tool: Tool) -> bool:
        if self._tools:
            if not any(fnmatchcase(tool.name, pattern) for pattern in self._tools):
                return False
        elif _is_plumbing(tool):
            return False
        if self._effects is not None and tool.effect not in self._effects:
            return False
        return self._conditions.get("send", tool.send) == tool.send

    def _fits_caller(self, call: Invocation) -> bool:
        if self._users is None and self._roles is None:
            return True
        user = call.context.user
        if user is None or (self._users is not None and user.id not in self._users):
            return False
        return self._roles is None or not self._roles.isdisjoint(user.roles)

    def _fits_argument(self, value: Any, wanted: Any) -> bool:
        if isinstance(value, list | tuple | set):
            # An allow rule needs every item to fit. For ask and deny, one item is enough.
            combine = all if self.verdict.action == "allow" else any
            return bool(value) and combine(self._fits_argument(item, wanted) for item in value)
        # A rule may give a path, a date or an enum as that type, or as it is written in JSON.
        return _is_wanted(value, wanted) or _is_wanted(plain_value(value), wanted)


def _is_wanted(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, re.Pattern):
        return value is not None and wanted.fullmatch(str(value)) is not None
    if isinstance(wanted, set | frozenset | list | tuple):
        return any(value == choice for choice in wanted)
    return bool(value == wanted)


def allow(
    *tools: str, waive: Waivable | Collection[Waivable] = (), **conditions: Unpack[Conditions]
) -> Rule:
    """Return a `Policy` rule that lets matching calls run.

    `waive` lifts the `"provenance"` rule, or the approval that the tool has `"declared"`.
    """
    waives = (waive,) if isinstance(waive, str) else tuple(waive)
    for name in waives:
        _check_choice("waiver", name, get_args(Waivable))
    return Rule(Verdict("allow", waives=waives), tools, conditions)


def ask(
    *tools: str,
    reason: str = "",
    approval: Approval | None = None,
    **conditions: Unpack[Conditions],
) -> Rule:
    """Return a `Policy` rule that makes matching calls wait for a person.

    `approval` says who must approve, and by when.
    """
    return Rule(Verdict("ask", reason, approval), tools, conditions)


def deny(*tools: str, reason: str = "", **conditions: Unpack[Conditions]) -> Rule:
    """Return a `Policy` rule that refuses matching calls. The model is told the `reason`."""
    return Rule(Verdict("deny", reason), tools, conditions)


class Policy:
    """A capability that allows, denies or asks about each call of an agent and its sub-agents.

    Args:
        rules: Rules made with `allow`, `ask` and `deny`. The first that fits a call decides.
        default: What happens to a call that fits no rule.
        autonomy: An `Autonomy` level for calls that fit no rule, or a function from the
            `Invocation` to one.
        provenance: What becomes of a call that the provenance rule objects to.
    """

    def __init__(
        self,
        *rules: Rule,
        default: Action = "allow",
        autonomy: Level | None = None,
        provenance: Action = "ask",
    ) -> None:
        if not all(isinstance(rule, Rule) for rule in rules):
            raise ConfigurationError("A policy takes rules: Policy(deny('shell'), ask(send=True)).")
        _check_choice("default", default, get_args(Action))
        _check_choice("provenance setting", provenance, get_args(Action))
        if autonomy is not None and not callable(autonomy):
            _check_choice("autonomy level", autonomy, AUTONOMY_LEVELS)
        if autonomy is not None and default != "allow":
            raise ConfigurationError(
                f"default={default!r} and autonomy both decide calls that fit no rule. Give one."
            )
        self._rules = rules
        self._default = default
        self._autonomy = autonomy
        self._provenance = provenance

    def attach(self, setup: Setup) -> None:
        for rule in self._rules:
            rule.check_arguments(setup.tools.tools)
        setup.policies.append(self)

    async def __call__(self, call: Invocation) -> Verdict:
        verdict = await self._decide(call)
        if self._provenance == "allow":
            waives = (*verdict.waives, "provenance")
            return Verdict(verdict.action, verdict.reason, verdict.approval, waives)
        if self._provenance == "deny" and "provenance" not in verdict.waives:
            if concern := provenance_concern(call):
                return Verdict("deny", concern)
        return verdict

    async def _decide(self, call: Invocation) -> Verdict:
        for rule in self._rules:
            if await rule.applies(call):
                return rule.verdict
        if _is_plumbing(call.tool):
            return Verdict("allow")
        if self._default != "allow":
            return Verdict(self._default, f"No rule allows {call.tool.name}.")
        level = (
            await call_hook_safely(self._autonomy, call)
            if callable(self._autonomy)
            else self._autonomy
        )
        return Verdict("allow") if level is None else _at_level(level, call.tool)


def _at_level(level: Autonomy, tool: Tool) -> Verdict:
    _check_choice("autonomy level", level, AUTONOMY_LEVELS)
    if level == "full":
        return Verdict("allow", waives=("declared",))
    risky = tool.send or tool.effect == "destructive"
    if risky or level == "manual" or (level == "cautious" and tool.effect != "read"):
        return Verdict("ask", f"The autonomy level is {level}.")
    return Verdict("allow")


def _is_plumbing(tool: Tool) -> bool:
    """Whether a tool has no effect of its own. A child's calls are judged one by one."""
    return tool.delegates or tool is READ_RESULT


def _as_set(names: Names | None) -> frozenset[str] | None:
    if names is None:
        return None
    return frozenset([names] if isinstance(names, str) else names)


def _check_choice(what: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise ConfigurationError(
            f"There is no {what} {value!r}. Choose from: {', '.join(choices)}."
        )
