"""A conversation's journal, for the people who run the agent."""

from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from retinue import Records, View
from retinue.core import journal
from retinue.core.tools import plain_value
from retinue.quality.recorded import conversation_cases
from retinue.server.api.routing import CONVERSATION, Call, Routes
from retinue.server.api.views import MessageView
from retinue.server.errors import not_found
from retinue.server.turns import autonomy
from retinue.server.turns.frames import Tokens

routes = Routes()


class Step(Struct, frozen=True, omit_defaults=True):
    """One fact of the journal, at a Unix time. `child` is the conversation that it began."""

    number: int
    at: float
    type: str
    fact: dict[str, Any]
    usage: Tokens | None = None
    child: "Timeline | None" = None


class Timeline(Struct, frozen=True):
    """Everything that happened in a conversation. `usage` includes its children's.

    `autonomy` has the latest changes of its level, each with the `level`, `by` and `at`.
    """

    agent: str
    id: str
    steps: list[Step]
    state: dict[str, dict[str, Any]]
    usage: Tokens
    autonomy: Sequence[dict[str, Any]] = ()


class Prompt(Struct, frozen=True):
    """The system prompt and the messages that the model answered."""

    system: str
    messages: list[MessageView]


class WhichSteps(Struct, frozen=True):
    limit: Annotated[int, Meta(ge=1, description="Only this many, the latest.")] | None = None
    before: Annotated[int, Meta(ge=0, description="Only those before this number.")] | None = None


class WhichPrompt(Struct, frozen=True):
    step: Annotated[int, Meta(ge=0, description="The number of a `replied` step.")]
    child: Annotated[str, Meta(description="The id of a child's timeline.")] = ""


@routes("GET", f"{CONVERSATION}/timeline", action="inspect")
async def read_timeline(call: Call, query: WhichSteps) -> Timeline:
    """Read a conversation's journal, with its children, state and cost. Needs `operate`."""
    await call.stored()
    archive, key = call.agent.conversations, call.address.key
    timeline = await archive.timeline(key, before=query.before, limit=query.limit)
    shown = _timeline(timeline, call.agent.view)
    changes = await Records(call.agent.store, key.namespace).get(autonomy.CHANGES)
    return structs.replace(shown, autonomy=changes.value if changes else ())


def _timeline(timeline: journal.Timeline, view: View) -> Timeline:
    steps = [
        Step(
            step.number,
            step.at,
            step.kind,
            view.data(step.data),
            None if step.usage is None else Tokens.of(step.usage),
            None if step.child is None else _timeline(step.child, view),
        )
        for step in timeline.steps
    ]
    key = timeline.key
    return Timeline(key.agent, key.id, steps, view.data(timeline.state), Tokens.of(timeline.usage))


@routes("GET", f"{CONVERSATION}/prompt", action="inspect")
async def read_prompt(call: Call, query: WhichPrompt) -> Prompt:
    """Read the prompt as it stood before a step of the timeline. Needs `operate`."""
    prompt = await call.agent.conversations.prompt(call.address.key, query.step, child=query.child)
    if prompt is None:
        raise not_found(f"The timeline has no step {query.step}.")
    view = call.agent.view
    messages = [MessageView.of(view.message(message)) for message in prompt.messages]
    return Prompt(view.text(prompt.system), messages)


@routes("GET", f"{CONVERSATION}/cases", action="inspect")
async def read_cases(call: Call) -> list[dict[str, Any]]:
    """Make a case for `retinue eval` of each answered message. Needs `operate`."""
    await call.stored()
    cases = await conversation_cases(call.agent.conversations, call.address.key)
    return [call.agent.view.data(plain_value(case)) for case in cases]
