"""Workflows: steps in a graph without cycles, undone in reverse if one fails."""

import asyncio
from collections.abc import Iterable
from typing import Any, Unpack

from msgspec import structs

from retinue import Agent, ConfigurationError, Setup, Tool
from retinue._support.runtime import resolved
from retinue.coordination.groups.drawing import END, START, Edge
from retinue.coordination.groups.group import Group, GroupOptions
from retinue.coordination.groups.meeting import Meeting
from retinue.coordination.groups.patterns import conclude
from retinue.coordination.groups.prompts import paragraphs, quoted
from retinue.coordination.groups.report import Answer, AnswerStatus, GroupError
from retinue.coordination.groups.steps import Results, Step, Work, as_tool, in_order
from retinue.core.turn import Suspended, gather


class Workflow(Group):
    """A group that runs a fixed graph of `Step`s. For loops and waits, use `@workflow`.

    Each step starts as soon as those that it depends on are over, and the last steps give the
    answer. A step is skipped if its `when` does not hold, if one that it depends on failed, or if
    all of those were skipped. When the workflow stops, running steps finish, and then every
    finished step that has an `undo` is undone, the latest first.
    """

    on_failure = "stop"
    may_be_empty = True
    skips_spread = True

    def __init__(self, steps: Iterable[Step], **options: Unpack[GroupOptions]) -> None:
        self.steps = in_order(steps)
        self.inputs: dict[str, set[str]] = {}
        self.tools: dict[tuple[str, bool], Tool] = {}
        agents: dict[int, Agent] = {}
        for name, step in self.steps.items():
            self.inputs[name] = set(step.after).union(*[self.inputs[n] for n in step.after])
            for undoing, work in ((False, step.run), (True, step.undo)):
                if isinstance(work, Agent):
                    agents[id(work)] = work
                elif work is not None:
                    known = {"task", *self.inputs[name], *[name] * undoing}
                    given = step.arguments and not undoing
                    self.tools[name, undoing] = as_tool(work, step, None if given else known)
        super().__init__(agents.values(), **options)
        if self.on_failure != "stop" and any(step.undo for step in self.steps.values()):
            raise ConfigurationError("Steps are undone only with on_failure='stop'.")

    def configure(self, setup: Setup) -> None:
        super().configure(setup)
        for_agents = any(map(self.options.get, ("instructions", "roles", "knowledge")))
        if for_agents and not self.members and self._has_built_in_flow:
            raise ConfigurationError(
                f"No step of {self.name!r} runs an agent, so it would ignore its instructions, "
                "roles and knowledge. Leave them out."
            )
        # Reconciling a call, or editing its arguments, finds its tool by name.
        for tool in self.tools.values():
            namesake = setup.tools.tools.get(tool.name)
            if namesake is None or namesake.function != tool.function:
                setup.tools.add(tool)

    def join(self, member: Any) -> None:
        raise ConfigurationError("A workflow's members are those of its steps.")

    leave = join

    async def flow(self, meeting: Meeting) -> str:
        run = _Run(self, meeting)
        await gather(*[run.take(step) for step in self.steps.values()])
        if run.failures and meeting.stops:
            meeting.await_unknown_outcomes()
            raise GroupError(" ".join([*run.failures, *await run.undo()]))
        done = {name: run.answers[name] for name in self.steps if run.answers[name].ok}
        used = {earlier for name in done for earlier in self.inputs[name]}
        last = [structs.replace(a, member=name) for name, a in done.items() if name not in used]
        if not last and not run.failures:
            return "No step had to run."
        return await conclude(meeting, None, last)

    def edges(self) -> list[Edge]:
        needed = {earlier for step in self.steps.values() for earlier in step.after}
        edges = []
        for name, step in self.steps.items():
            label = "if" if step.when else ""
            edges += [Edge(earlier, name, label) for earlier in sorted(step.after) or [START]]
            if name not in needed:
                edges.append(Edge(name, END))
            if step.undo:
                edges.append(Edge(name, f"undo {name}", "on failure"))
        return edges


class Saga(Workflow):
    """A workflow whose steps run one after another, unless they name their own `after`.

    Skipping a step does not skip those that follow it.
    """

    skips_spread = False

    def __init__(self, steps: Iterable[Step], **options: Unpack[GroupOptions]) -> None:
        listed = list(steps)
        in_order(listed)
        for position, step in enumerate(listed):
            if position and not step.after:
                listed[position] = structs.replace(step, after=[listed[position - 1].name])
        super().__init__(listed, **options)


class _Run:
    """One turn of a workflow."""

    def __init__(self, workflow: Workflow, meeting: Meeting) -> None:
        self.workflow = workflow
        self.meeting = meeting
        self.answers: dict[str, Answer] = {}
        self.failures: list[str] = []
        self._inputs = workflow.inputs
        self._broken: set[str] = set()
        self._over = {name: asyncio.Event() for name in workflow.steps}

    async def take(self, step: Step) -> None:
        """Run a step when its turn comes. If one before it waits for a person, so does it."""
        try:
            for earlier in step.after:
                await self._over[earlier].wait()
                if earlier not in self.answers:
                    raise Suspended
            answer = self.answers[step.name] = await self._attempt(step)
            if answer.status not in ("ok", "skipped"):
                self._broken.add(step.name)
                self.failures.append(f"The step {step.name!r} failed: {answer.text}")
        finally:
            self._over[step.name].set()

    def _stored_name(self, step: Step) -> str:
        """A turn that took a step before it was renamed goes on under the old name."""
        steps = self.meeting.turn.record.steps
        return next((name for name in step.names if f"plan:{name}" in steps), step.name)

    async def _attempt(self, step: Step) -> Answer:
        name = self._stored_name(step)
        plan = await self.meeting.turn.step(f"plan:{name}", lambda: self._plan(step))
        if "input" not in plan:
            return self.meeting.record(Answer(name, name, plan["status"], plan["text"]))
        return await self._perform(step, step.run, plan["input"], undoing=False)

    async def _plan(self, step: Step) -> dict[str, Any]:
        """Whether the step runs, and with what input. This is stored, so `when` is called once."""
        skipped = {"status": "skipped", "text": ""}
        blocked = self._broken if self.meeting.stops else self._broken & self._inputs[step.name]
        ran = [name for name in step.after if self.answers[name].ok]
        if blocked or (step.after and not ran and self.workflow.skips_spread):
            return skipped
        try:
            results = self._results(self._inputs[step.name])
            if step.when is not None and not await resolved(step.when(results)):
                return skipped
            if not isinstance(step.run, Agent):
                given = await resolved(step.arguments(results)) if step.arguments else None
                return {"input": self._fill(step, results, False) if given is None else dict(given)}
            if callable(step.task):
                return {"input": str(await resolved(step.task(results)))}
        except Exception as error:
            return {"status": "failed", "text": f"{type(error).__name__}: {error}"}
        earlier = [structs.replace(self.answers[name], member=name) for name in ran]
        return {"input": paragraphs(self.meeting.task, quoted(earlier), step.task)}

    async def undo(self) -> list[str]:
        """Undo finished steps, the latest first, past any failure, and say how that went."""
        meeting, steps = self.meeting, self.workflow.steps
        keys = {a.key: name for name, a in self.answers.items() if a.ok}
        finished = [steps[keys[key]] for key in meeting.turn.record.steps if key in keys]
        undone, problems = meeting.details.setdefault("undone", []), []
        for step in reversed(finished):
            if step.undo is None:
                continue
            given: Any
            if isinstance(step.undo, Agent):
                request = f"A later step failed. Undo this work of the step {step.name!r}."
                given = paragraphs(meeting.task, quoted([self.answers[step.name]]), request)
            else:
                given = self._fill(step, self._results({step.name, *self._inputs[step.name]}), True)
            answer = await self._perform(step, step.undo, given, undoing=True)
            if answer.ok:
                undone.append(step.name)
                meeting.turn.undone(self.answers[step.name].key, answer.key)
            else:
                problems.append(f"Could not undo {step.name!r}: {answer.text}")
        return [f"Undone: {', '.join(undone)}."] * bool(undone) + problems

    async def _perform(self, step: Step, work: Work, given: Any, *, undoing: bool) -> Answer:
        meeting = self.meeting
        stage = ("undo " if undoing else "") + self._stored_name(step)
        if isinstance(work, Agent):
            is_final = not undoing and len(self._inputs[step.name]) == len(self.workflow.steps) - 1
            output = {"output": step.output} if step.output and not undoing else {}
            return await meeting.ask(
                stage, work, given, required=False, final=is_final, timeout=step.timeout, **output
            )
        tool = self.workflow.tools[step.name, undoing]
        if seconds := step.timeout or tool.timeout or self.workflow.timeout:
            tool = structs.replace(tool, timeout=seconds)
        key = meeting.record(Answer(stage, tool.name, "waiting")).key
        outcome = await meeting.turn.attempt(key, tool, given)
        failure: AnswerStatus = "timeout" if outcome.failure == "timeout" else "failed"
        status = "ok" if outcome.ok else failure
        return meeting.record(Answer(stage, tool.name, status, outcome.text, outcome.value))

    def _results(self, names: set[str]) -> Results:
        answers = {name: self.answers[name] for name in names if self.answers[name].ok}
        values = {name: a.text if a.output is None else a.output for name, a in answers.items()}
        return {"task": self.meeting.turn.text, **values}

    def _fill(self, step: Step, results: Results, undoing: bool) -> dict[str, Any]:
        wanted = self.workflow.tools[step.name, undoing].parameters.get("properties", {})
        return {name: results[name] for name in wanted if name in results}
