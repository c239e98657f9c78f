"""`SCOPBridge`: Retinue for a host that keeps its own objects, loop and history."""

import copy
from collections.abc import Awaitable, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import msgspec
from msgspec import structs

from retinue import (
    ActionType,
    Agent,
    Capability,
    Conversation,
    Message,
    Model,
    ModelRequest,
    ModelResponse,
    Pending,
    Sink,
    User,
)
from retinue._support.runtime import blocking
from retinue.core.models import TRANSIENT, ModelLike, Output, checked_call, resolve_model
from retinue.core.roles import declared_role, role_spec
from retinue.core.stores import Store
from retinue.core.turn import DATA_RULE
from retinue.integration.bridge.actions import ActionResult, ActionRun, HostActions, Operation
from retinue.integration.bridge.capabilities import ForBridge
from retinue.integration.bridge.chat_turn import ChatTurn
from retinue.integration.bridge.errors import ChatTurnError
from retinue.integration.bridge.host_objects import check_owners, class_of, state_text
from retinue.integration.bridge.knowledge import (
    Knowledge,
    Searcher,
    bindings_by_owner,
    gather_knowledge,
)
from retinue.integration.bridge.output import asking_for, send_for_output
from retinue.integration.bridge.request import (
    STATE_MARK,
    check_conversation,
    is_marked,
    stable_request,
)
from retinue.integration.bridge.response import (
    ChatResponse,
    ChatStream,
    chat_response,
    tool_message,
)
from retinue.integration.bridge.sessions import Sessions


class SCOPBridge:
    """Lets a host that has its own loop use roles, actions and models without an `Agent`.

    It reads the declarations of any object, builds prompts from them, and runs their actions. Any
    number of tasks and threads can share one.

    Args:
        model: Serves the LLM actions of objects that declare no model.
        tools: What LLM actions may use.
        capabilities: They apply to sends and actions. One that a bridge would ignore is refused.

    Attributes:
        store: In memory, for the records of capabilities that were given no store of their own.
    """

    def __init__(
        self,
        model: ModelLike | None = None,
        *,
        tools: Sequence[Any] = (),
        capabilities: Sequence[Capability | str] = (),
    ) -> None:
        applied = ForBridge(capabilities or ())
        self._agent = Agent(model, capabilities=[applied])
        self._setup = self._agent.setup
        self.store = self._agent.store
        self._searcher = Searcher(applied, self.store)
        self._sessions = Sessions(cache(partial(_action_agent, self.store, tools, applied)))
        self._named_client = lru_cache(maxsize=64)(resolve_model)

    async def send_to_llm(
        self, turn: ChatTurn, *, sink: Sink | None = None, user: User | str | None = None
    ) -> ChatResponse:
        """Make one model call for a `user`. Given a `sink`, stream its deltas to it as well."""
        bindings = bindings_by_owner(turn)
        request = stable_request(turn.conversation, turn.tools)
        output = None if turn.output is None else Output(turn.output)
        model, knowledge = self._client(turn.config), Knowledge()
        if turn.context is not None:
            search = partial(self._searcher.search, model=model, user=user)
            knowledge = await gather_knowledge(turn.owners, bindings, turn.context, search)
            self._note_untrusted(turn.owners, knowledge)
        state = state_text(turn.owners, self._setup.prompter)
        parts = [*knowledge.texts, state, turn.request_section]
        if output is not None:
            request, instruction = asking_for(output, request, model)
            # A strategy may rewrite the request as plain text, which has no place for a schema.
            parts.append(output.instruction if self._setup.reasoner else instruction)
        if fresh := "\n\n".join(filter(None, parts)):
            closing = Message("user", fresh, kind=TRANSIENT)
            request = structs.replace(request, messages=[*request.messages, closing])
        if not (request.messages or request.system):
            raise ChatTurnError("The conversation is empty, and the turn adds nothing to it.")
        hits = [structs.replace(h, text=self._agent.view.text(h.text)) for h in knowledge.hits]

        def send(request: ModelRequest, sink: Sink | None) -> Awaitable[ModelResponse]:
            return self._agent.respond(request, model=model, sink=sink, user=user)

        if output is None:
            return chat_response(request, await send(request, sink), hits)
        request, response, value = await send_for_output(output, request, send, sink)
        return chat_response(request, response, hits, value)

    def stream_to_llm(self, turn: ChatTurn, *, user: User | str | None = None) -> ChatStream:
        """`send_to_llm`, as a stream of events. Its `.sync()` is for `with` and `for`."""
        return ChatStream(lambda sink: self.send_to_llm(turn, sink=sink, user=user))

    def prepare_conversation_for_dispatch(
        self, conversation: Sequence[Mapping[str, Any]], *owners: Any
    ) -> list[Any]:
        """A copy of the conversation that ends with these owners' state, and has no other."""
        check_conversation(conversation)
        check_owners(owners)
        prepared = [copy.deepcopy(entry) for entry in conversation if not is_marked(entry)]
        if state := state_text(owners, self._setup.prompter):
            prepared.append({"role": "user", "content": state, STATE_MARK: True})
        return prepared

    def build_system_prompt(self, obj: Any, *, state: bool = False) -> str:
        """Who an object is. With `state`, also its visible state at this moment."""
        if state:
            check_owners([obj])
        cls = class_of(obj)
        identity, instructions, specs = "", "", [declared_role(cls).spec]
        if issubclass(cls, Agent):
            agent = obj if isinstance(obj, Agent) else cls()
            if agent.setup.is_named and hasattr(prompter := self._setup.prompter, "identity"):
                identity = prompter.identity(agent.name, agent.description)
            declared = agent.setup.sections[0]
            instructions = declared if isinstance(declared, str) else ""
            specs = [role.spec for role in agent.setup.roles.values()]
            specs += filter(None, [role_spec(cls)])
        prompt = self._setup.prompter.system([instructions], specs, {})
        now = state_text([obj], self._setup.prompter) if state else ""
        return "\n\n".join(filter(None, [identity, prompt, now, DATA_RULE]))

    def tool_declarations(self, obj: Any) -> list[dict[str, Any]]:
        """An object's actions as OpenAI-style declarations, without the hidden ones."""
        actions = declared_role(class_of(obj)).actions
        return [
            {"type": "function", "function": msgspec.to_builtins(action.declaration)}
            for action in actions
            if not action.hidden
        ]

    def resolve_llm_client(self, obj: Any) -> Model | None:
        """A client for the model that an object's role or agent spec declares."""
        cls = class_of(obj)
        spec = role_spec(cls)
        model = spec.model if spec else None
        if model is None and issubclass(cls, Agent):
            model = obj.setup.model if isinstance(obj, Agent) else cls.spec.get("model")
        return None if model is None else self._client(model)

    async def execute_action(
        self,
        obj: Any,
        name: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        user: User | str | None = None,
        deps: Any = None,
    ) -> ActionResult:
        """Run an action through the whole tool pipeline. `arguments` may be JSON text."""
        check_owners([obj])
        if isinstance(arguments, str):
            call = checked_call("", name, arguments)
            if call.problem:
                return ActionResult.failure(f"{name} did not run. {call.problem}")
            arguments = msgspec.json.decode(call.arguments)
        if not isinstance(arguments, Mapping | None):
            return ActionResult.failure(f"{name} did not run. Its arguments must be an object.")
        if self._model_for(obj) is None and _lacks_model(obj, name):
            return ActionResult.failure(
                f"{name} is an LLM action, and has no model. Give one to the action, to its "
                "role, or as SCOPBridge(model)."
            )
        return await self._act(obj, Conversation.call, name, arguments, user=user, deps=deps)

    async def answer_calls(
        self, obj: Any, response: ChatResponse, **options: Any
    ) -> list[tuple[ActionResult, dict[str, Any]]]:
        """Run a response's calls in order. Each gives its result, and the message to append."""
        offered = [tool.name for tool in declared_role(type(obj)).actions if not tool.hidden]
        answers = []
        for call in response.tool_calls:
            if call.name in offered:
                result = await self.execute_action(obj, call.name, call.arguments, **options)
            else:
                names = ", ".join(offered) or "none"
                problem = f"There is no tool {call.name!r}. The tools are: {names}."
                result = ActionResult.failure(problem)
            answers.append((result, tool_message(call, result.text, result.attachments)))
        return answers

    async def pending(self, obj: Any) -> list[Pending]:
        """An object's actions that wait for a person."""
        with self._sessions.open(obj) as session:
            return await session.conversation.pending()

    async def approve(self, obj: Any, id: str, *, by: User | str, **options: Any) -> ActionResult:
        """Let a waiting action run, on the object as it is now. See `Conversation.approve`."""
        return await self._act(obj, Conversation.approve, id, by=by, **options)

    async def deny(self, obj: Any, id: str, *, by: User | str, reason: str = "") -> ActionResult:
        """Refuse a waiting action."""
        return await self._act(obj, Conversation.deny, id, by=by, reason=reason)

    async def resolve(self, obj: Any, id: str, *, by: User | str, result: Any) -> ActionResult:
        """Record what happened to an action whose outcome was unknown."""
        return await self._act(obj, Conversation.resolve, id, by=by, result=result)

    async def close(self) -> None:
        """Let capabilities finish their background work, and release the model's connections."""
        await self._agent.close()

    close_sync = blocking(close)
    send_to_llm_sync = blocking(send_to_llm)
    execute_action_sync = blocking(execute_action)
    answer_calls_sync = blocking(answer_calls)
    pending_sync = blocking(pending)
    approve_sync = blocking(approve)
    deny_sync = blocking(deny)
    resolve_sync = blocking(resolve)

    async def _act(self, obj: Any, operation: Operation, *args: Any, **more: Any) -> ActionResult:
        with self._sessions.open(obj) as session:
            run = ActionRun(obj, session)
            return await run.perform(operation, *args, model=self._model_for(obj), **more)

    def _client(self, model: ModelLike) -> Model:
        """The client for a name is cached, since it may hold a cloud's token or a loaded model."""
        return self._named_client(model) if isinstance(model, str) else resolve_model(model)

    def _note_untrusted(self, owners: Sequence[Any], knowledge: Knowledge) -> None:
        """What a stranger wrote may steer the model, and so any of these owners' next actions."""
        source = next((hit.document_id for hit in knowledge.hits if hit.untrusted), None)
        for owner in () if source is None else owners:
            with self._sessions.open(owner) as session:
                session.untrusted_source = source or "a search"

    def _model_for(self, obj: Any) -> Model | None:
        """The model behind an object's LLM actions, where its role names none."""
        return (obj.setup.model if isinstance(obj, Agent) else None) or self._setup.model


def _action_agent(store: Store, tools: Sequence[Any], applied: ForBridge, cls: type) -> Agent:
    """It shares the store of the bridge's sends, so that one budget counts both."""
    role = declared_role(cls)
    capabilities: list[Capability] = [applied, HostActions(role)]
    return Agent(name=role.name, store=store, tools=tools, capabilities=capabilities)


def _lacks_model(obj: Any, name: str) -> bool:
    role = declared_role(type(obj))
    tasks = [
        tool.target for tool in role.actions if tool.type is ActionType.LLM and tool.name == name
    ]
    return bool(tasks) and tasks[0].model is None and role.spec.model is None
