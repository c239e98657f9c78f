"""Retinue: agents that act on the real world."""

from typing import TYPE_CHECKING

from retinue._support.lazy import lazy_names
from retinue.core.agent.agent import Agent, agent_spec
from retinue.core.agent.conversation import Conversation
from retinue.core.agent.stream import SyncTurnStream, TurnStream
from retinue.core.agent.working import Job
from retinue.core.data.delivery import Delivery, Origin
from retinue.core.data.effects import Approval, InputNeeded, WaitFor
from retinue.core.data.events import (
    Awaiting,
    ChildEvent,
    Compacted,
    Decided,
    Discard,
    Done,
    Event,
    HandedBack,
    PartialOutput,
    ReasoningDelta,
    Reminder,
    Said,
    Sink,
    StateChanged,
    Steered,
    TakenOver,
    TextDelta,
    ToolCalled,
    ToolProgress,
    ToolResult,
    TurnFailed,
    TurnStarted,
    WentBack,
)
from retinue.core.data.failures import InvalidAnswer
from retinue.core.data.feedback import Feedback
from retinue.core.data.files import StoredFile
from retinue.core.data.identity import User
from retinue.core.data.knowledge import Hit, KnowledgeSource
from retinue.core.data.limits import Limits
from retinue.core.data.messages import Attachment, HostedCall, Message, ToolCall
from retinue.core.data.pending import Decision, Pending
from retinue.core.data.reply import Reply
from retinue.core.data.schedules import Schedule
from retinue.core.data.usage import Price, Usage
from retinue.core.journal.history import Branch
from retinue.core.knowledge.retrieval import Retrieval
from retinue.core.models.configuration import LLMConfiguration
from retinue.core.models.protocol import Model, ModelProfile, ModelRequest, ModelResponse
from retinue.core.models.protocol import ToolDeclaration as ToolSpec
from retinue.core.models.repairs import AskAgain
from retinue.core.models.retry import Retry
from retinue.core.net.auth import Auth
from retinue.core.plugins import list_built_in
from retinue.core.roles.actions import action
from retinue.core.roles.role import make_role, role
from retinue.core.roles.state import Hidden, State
from retinue.core.stores.records import Records
from retinue.core.tools.declaring import tool
from retinue.core.tools.resilience import Resilience
from retinue.core.tools.results import NOT_RUN, ToolOutput
from retinue.core.tools.tool import ActionType, Tool
from retinue.core.turn.background import Background
from retinue.core.turn.collaborators import Collaborators
from retinue.core.turn.compaction import Summarise
from retinue.core.turn.context import Context, Invocation
from retinue.core.turn.environment import Environment
from retinue.core.turn.files import Files, NewFile
from retinue.core.turn.handoff import Handoff
from retinue.core.turn.middleware import Middleware, ModelCall
from retinue.core.turn.phases import Phase
from retinue.core.turn.policy import Verdict
from retinue.core.turn.setup import Capability, Setup
from retinue.core.turn.turn import Turn
from retinue.core.turn.view import Transcript, View
from retinue.errors import (
    AuthenticationError,
    ConfigurationError,
    ContentFiltered,
    ContextOverflow,
    ConversationBusy,
    DecisionError,
    EmptyReply,
    InvalidRequest,
    LimitExceeded,
    MessageDeleted,
    MessageIdUsed,
    MissingExtra,
    ModelError,
    OutcomeUnknown,
    OutputError,
    ProviderUnavailable,
    RateLimited,
    Refused,
    RetinueError,
    StaleWriter,
    StoreError,
    ToolError,
    TurnCancelled,
    UnknownMessage,
    UnknownModel,
)

if TYPE_CHECKING:
    from retinue.core.agent.colleagues import Colleagues
    from retinue.core.agent.dead_letters import DeadLetter
    from retinue.core.agent.messaging import Exchange
    from retinue.core.journal.archive import Archive
    from retinue.core.memory.long_term import EarlierConversations, Memory
    from retinue.core.memory.notes import Notes
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "core.agent.colleagues": "Colleagues",
            "core.agent.dead_letters": "DeadLetter",
            "core.agent.messaging": "Exchange",
            "core.journal.archive": "Archive",
            "core.memory.long_term": "EarlierConversations Memory",
            "core.memory.notes": "Notes",
        },
    )

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


list_built_in("providers", "retinue.llm.providers:targets")

__all__ = [
    "NOT_RUN",
    "ActionType",
    "Agent",
    "Approval",
    "Archive",
    "AskAgain",
    "Attachment",
    "Auth",
    "AuthenticationError",
    "Awaiting",
    "Background",
    "Branch",
    "Capability",
    "ChildEvent",
    "Collaborators",
    "Colleagues",
    "Compacted",
    "ConfigurationError",
    "ContentFiltered",
    "Context",
    "ContextOverflow",
    "Conversation",
    "ConversationBusy",
    "DeadLetter",
    "Decided",
    "Decision",
    "DecisionError",
    "Delivery",
    "Discard",
    "Done",
    "EarlierConversations",
    "EmptyReply",
    "Environment",
    "Event",
    "Exchange",
    "Feedback",
    "Files",
    "HandedBack",
    "Handoff",
    "Hidden",
    "Hit",
    "HostedCall",
    "InputNeeded",
    "InvalidAnswer",
    "InvalidRequest",
    "Invocation",
    "Job",
    "KnowledgeSource",
    "LLMConfiguration",
    "LimitExceeded",
    "Limits",
    "Memory",
    "Message",
    "MessageDeleted",
    "MessageIdUsed",
    "Middleware",
    "MissingExtra",
    "Model",
    "ModelCall",
    "ModelError",
    "ModelProfile",
    "ModelRequest",
    "ModelResponse",
    "NewFile",
    "Notes",
    "Origin",
    "OutcomeUnknown",
    "OutputError",
    "PartialOutput",
    "Pending",
    "Phase",
    "Price",
    "ProviderUnavailable",
    "RateLimited",
    "ReasoningDelta",
    "Records",
    "Refused",
    "Reminder",
    "Reply",
    "Resilience",
    "RetinueError",
    "Retrieval",
    "Retry",
    "Said",
    "Schedule",
    "Setup",
    "Sink",
    "StaleWriter",
    "State",
    "StateChanged",
    "Steered",
    "StoreError",
    "StoredFile",
    "Summarise",
    "SyncTurnStream",
    "TakenOver",
    "TextDelta",
    "Tool",
    "ToolCall",
    "ToolCalled",
    "ToolError",
    "ToolOutput",
    "ToolProgress",
    "ToolResult",
    "ToolSpec",
    "Transcript",
    "Turn",
    "TurnCancelled",
    "TurnFailed",
    "TurnStarted",
    "TurnStream",
    "UnknownMessage",
    "UnknownModel",
    "Usage",
    "User",
    "Verdict",
    "View",
    "WaitFor",
    "WentBack",
    "action",
    "agent_spec",
    "make_role",
    "role",
    "tool",
]
