"""Structured output for a send. It is asked for and repaired as an agent's is."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import structs

from retinue import AskAgain, Discard, Model, ModelRequest, ModelResponse, Sink, Usage
from retinue.core.models import Output, ask_until_valid

Send = Callable[[ModelRequest, Sink | None], Awaitable[ModelResponse]]


async def send_for_output(
    output: Output, request: ModelRequest, send: Send, sink: Sink | None
) -> tuple[ModelRequest, ModelResponse, Any]:
    """Send a request until the answer fits a form or is a tool call, or raise `OutputError`.

    Gives the last request, to which signed reasoning is bound; its response, with the usage of
    all; and what the answer holds, which is None if the model has called tools.
    """
    sink = sink and output.watching(sink)
    usage: list[Usage] = []

    async def ask(asked: ModelRequest) -> ModelResponse:
        nonlocal request
        request = asked
        if usage:
            # The model has chosen to answer. With tools off, every provider takes the schema.
            choice = "none" if asked.tools else asked.tool_choice
            schema = output.request_schema
            request = structs.replace(asked, tool_choice=choice, output_schema=schema)
        response = await send(request, sink)
        usage.append(response.usage)
        return response

    def read(response: ModelResponse) -> tuple[ModelResponse, Any]:
        try:
            return response, None if response.message.tool_calls else output.read(response.text)
        except AskAgain:
            if sink is not None:
                sink(Discard("The answer does not fit its schema."))
            raise

    response, value = await ask_until_valid(ask, request, read)
    return request, structs.replace(response, usage=Usage.total(usage)), value


def asking_for(output: Output, request: ModelRequest, model: Model) -> tuple[ModelRequest, str]:
    """The request with the schema or, if its model takes none beside tools, with words to add."""
    if request.tools and not model.profile.schema_with_tools:
        return request, output.instruction
    return structs.replace(request, output_schema=output.request_schema), ""
