"""The protocol that every model client fits."""

from collections.abc import Sequence
from typing import Any, Protocol

from msgspec import Struct

from retinue.core.data.events import Sink
from retinue.core.data.messages import Message, StopReason
from retinue.core.data.returnable import Returnable
from retinue.core.data.usage import Price, Usage


class ToolDeclaration(Struct, frozen=True, omit_defaults=True):
    """A tool as a model sees it: a name, a description and the JSON Schema of its arguments.

    `hosted` has the settings of a tool that the provider can run itself.
    """

    name: str
    description: str
    parameters: dict[str, Any]
    hosted: Any = None


class ModelRequest(Struct, frozen=True):
    """Everything that is sent to a model in one call.

    Attributes:
        tool_choice: `"auto"`, `"none"`, `"required"` or the name of a tool.
        output_schema: The JSON Schema that the answer must fit. It always describes an object.
        conversation: An opaque key that is the same for requests which begin alike.
        user: The caller's id, by which caches keep users apart.
        fresh: An earlier answer is being replaced, so a cache of answers must not give it again.
    """

    messages: Sequence[Message]
    system: str = ""
    tools: Sequence[ToolDeclaration] = ()
    tool_choice: str = "auto"
    output_schema: dict[str, Any] | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    conversation: str = ""
    user: str = ""
    fresh: bool = False


class ModelResponse(Returnable, frozen=True):
    """A model's complete answer to one call.

    Attributes:
        stop_reason: Why the model stopped. With `"pause"`, it wants to be called again.
        context_tokens: The size of the context afterwards. It is set where `usage` is a sum over
            several passes, and so does not give that size. 0 means that it is unknown.
    """

    message: Message
    usage: Usage = Usage()
    stop_reason: StopReason = "stop"
    context_tokens: int | None = None

    @property
    def text(self) -> str:
        """The text of the message."""
        return self.message.text


class ModelProfile(Struct, frozen=True):
    """What the turn loop needs to know about a model.

    Attributes:
        name: `provider:model`.
        context_tokens: The size of the context window, if known.
        schema_with_tools: Whether the model still calls tools when given an output schema.
        tool_rounds: For weak models: the rounds of tool calls in a turn before it must answer.
        price: Set when the price is not the catalogue's.
        max_tokens: The configured cap on an answer.
    """

    name: str
    context_tokens: int | None = None
    schema_with_tools: bool = False
    tool_rounds: int | None = None
    price: Price | None = None
    max_tokens: int | None = None


class Model(Protocol):
    """A client for one model. It makes a single attempt; the caller retries.

    A client may also have `preview(request)`, which returns the body that it would send, and an
    async `close()`.
    """

    @property
    def profile(self) -> ModelProfile:
        """The model's name, its context window, and what else the turn loop has to know."""
        ...

    async def complete(self, request: ModelRequest, sink: Sink | None = None) -> ModelResponse:
        """Answer in full or raise a `ModelError`. Given a sink, stream deltas to it as well."""
        ...


class Speech(Protocol):
    """Turns sound into text and back. Registered under `retinue.speech`."""

    async def transcribe(self, audio: bytes, media_type: str) -> str:
        """Return the words that are spoken in a recording."""
        ...

    async def speak(self, text: str, *, voice: str | None = None) -> tuple[bytes, str]:
        """The audio and its media type."""
        ...
