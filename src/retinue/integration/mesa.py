"""Roles on Mesa's agents: a step's model calls run at once, and its actions in order."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from msgspec import Struct

from retinue import ConfigurationError, Model, RetinueError, Usage
from retinue._support.runtime import blocking, run_all
from retinue.core.models import ModelLike, resolve_model
from retinue.core.roles import declared_role
from retinue.integration.bridge.actions import ActionResult
from retinue.integration.bridge.bridge import SCOPBridge
from retinue.integration.bridge.chat_turn import ChatKnowledgeBinding, ChatTurn
from retinue.integration.bridge.context import ChatRetrievalContext
from retinue.integration.bridge.response import ChatResponse


class Move(Struct, frozen=True):
    """What one agent did in a step. It has an `error` in place of a `response` if it sat out.

    Attributes:
        response: The model's last.
        results: Those of all its actions, reads included.
        usage: That of all its model calls.
    """

    agent: Any
    response: ChatResponse | None = None
    results: tuple[ActionResult, ...] = ()
    error: RetinueError | None = None
    usage: Usage = Usage()


class _Mind:
    """One agent's part in the step that is running."""

    def __init__(self, agent: Any, text: str) -> None:
        self.agent = agent
        self.text = text
        self.messages: list[dict[str, Any]] = [{"role": "user", "content": text}]
        self.responses: list[ChatResponse] = []
        self.results: list[ActionResult] = []
        self.error: RetinueError | None = None

    def move(self) -> Move:
        last = None if self.error else self.responses[-1]
        usage = Usage.total([response.usage for response in self.responses])
        return Move(self.agent, last, tuple(self.results), self.error, usage)


class Minds:
    """Lets a simulation's agents think.

    Args:
        model: For the agents whose role names none.
        shared: Objects whose state every agent sees, such as the Mesa model.
        bindings: From an agent to the bindings of its knowledge.
        concurrency: The most model calls at once.
        lookups: How often in a step an agent may read, and be asked again with the results.
        bridge: One with policies or tools of its own.
    """

    def __init__(
        self,
        model: ModelLike | None = None,
        *,
        shared: Sequence[Any] = (),
        bindings: Callable[[Any], Sequence[ChatKnowledgeBinding]] = lambda agent: (),
        concurrency: int = 256,
        lookups: int = 3,
        bridge: SCOPBridge | None = None,
    ) -> None:
        if concurrency < 1:
            raise ConfigurationError(f"The concurrency must be at least 1, not {concurrency}.")
        if lookups < 0:
            raise ConfigurationError(f"`lookups` must be at least 0, not {lookups}.")
        self._lookups = lookups
        self.bridge = bridge or SCOPBridge(model)
        self._model = None if model is None else resolve_model(model)
        self._shared = tuple(shared)
        self._bindings = bindings
        self._concurrency = concurrency
        self._by_class: dict[type, tuple[Model, dict[str, str], list[dict[str, Any]]]] = {}

    async def step(
        self,
        agents: Iterable[Any],
        prompt: str | Callable[[Any], str],
        *,
        on_error: Literal["raise", "skip"] = "raise",
    ) -> list[Move]:
        """Ask every agent what it does, and then run the actions in the order of `agents`.

        An agent that only reads is asked again first, with the results. A failed model call raises
        before anyone has acted. With `skip`, that agent sits out.
        """
        if on_error not in ("raise", "skip"):
            raise ConfigurationError(f"`on_error` is 'raise' or 'skip', not {on_error!r}.")
        slots = asyncio.Semaphore(self._concurrency)

        async def think(mind: _Mind) -> None:
            async with slots:
                try:
                    response = await self._send(mind.agent, mind.messages, mind.text, acts=True)
                except RetinueError as error:
                    if on_error == "raise" or isinstance(error, ConfigurationError):
                        raise
                    mind.error = error
                else:
                    mind.responses.append(response)

        minds = [
            _Mind(each, prompt if isinstance(prompt, str) else prompt(each)) for each in agents
        ]
        thinking = minds
        for lookups_left in reversed(range(self._lookups + 1)):
            await run_all(map(think, thinking))
            thinking = [mind for mind in thinking if lookups_left and self._only_reads(mind)]
            for mind in thinking:
                await self._act(mind)
        for mind in minds:
            if mind.error is None and not _was_removed(mind.agent):
                await self._act(mind)
        return [mind.move() for mind in minds]

    async def ask(
        self, agent: Any, question: str, history: list[dict[str, Any]] | None = None
    ) -> str:
        """Talk with an agent about its live state. It cannot act. `history` is extended."""
        asked = {"role": "user", "content": question}
        response = await self._send(agent, [*(history or ()), asked], question, acts=False)
        if history is not None:
            history += [asked, response.message]
        return response.text

    step_sync = blocking(step)
    ask_sync = blocking(ask)

    async def _send(
        self, agent: Any, messages: list[dict[str, Any]], text: str, *, acts: bool
    ) -> ChatResponse:
        model, system, tools = self._for_class(agent)
        turn = ChatTurn(
            model,
            [system, *messages],
            tools=tools if acts else None,
            owners=[agent, *self._shared],
            bindings=self._bindings(agent),
            context=ChatRetrievalContext(text),
        )
        return await self.bridge.send_to_llm(turn)

    def _for_class(self, agent: Any) -> tuple[Model, dict[str, str], list[dict[str, Any]]]:
        cls = type(agent)
        if cls not in self._by_class:
            model = self.bridge.resolve_llm_client(agent) or self._model
            if model is None:
                raise ConfigurationError(
                    f"{cls.__name__} has no model. Give Minds(model), or @role(model=...)."
                )
            system = {"role": "system", "content": self.bridge.build_system_prompt(agent)}
            self._by_class[cls] = (model, system, self.bridge.tool_declarations(agent))
        return self._by_class[cls]

    def _only_reads(self, mind: _Mind) -> bool:
        """Whether the model wants to look before it acts."""
        if mind.error is not None or not (calls := mind.responses[-1].tool_calls):
            return False
        actions = declared_role(type(mind.agent)).actions
        reads = {action.name for action in actions if action.effect == "read"}
        return all(call.name in reads for call in calls)

    async def _act(self, mind: _Mind) -> None:
        if (response := mind.responses[-1]).tool_calls:
            answers = await self.bridge.answer_calls(mind.agent, response)
            mind.results += [result for result, _ in answers]
            mind.messages += [response.message, *[message for _, message in answers]]


def _was_removed(agent: Any) -> bool:
    """Whether an earlier action of this step took the agent out of its Mesa model."""
    living = getattr(getattr(agent, "model", None), "agents", None)
    return living is not None and agent not in living
