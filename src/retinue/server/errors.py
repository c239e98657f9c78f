"""What a client is told when something goes wrong."""

import logging

from msgspec import Struct

from retinue import errors
from retinue._support.decoding import UnreadableFile

logger = logging.getLogger("retinue")


class Problem(Struct, frozen=True):
    """An error. Programs go by `code`; `status` is the HTTP status that it has or would have."""

    code: str
    message: str
    status: int


class Refusal(errors.RetinueError):
    """The server will not do what a client asks."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.message)
        self.problem = problem


def invalid(message: str) -> Refusal:
    """The request is malformed."""
    return Refusal(Problem("invalid_request", message, 400))


def forbidden(message: str) -> Refusal:
    """The caller lacks a right."""
    return Refusal(Problem("forbidden", message, 403))


def not_found(message: str) -> Refusal:
    """What the request names does not exist."""
    return Refusal(Problem("not_found", message, 404))


def not_decidable(message: str) -> Refusal:
    """The request answers an item that is not open."""
    return Refusal(Problem("not_decidable", message, 409))


def too_large(what: str, limit: int) -> Refusal:
    """The request is past a limit of size."""
    return Refusal(Problem("too_large", f"{what} may have {limit:,} bytes.", 413))


def too_slow(message: str) -> Refusal:
    """The client has paused for too long."""
    return Refusal(Problem("too_slow", message, 408))


def too_many(message: str) -> Refusal:
    """The caller is past a limit of rate or number."""
    return Refusal(Problem("too_many", message, 429))


def unavailable(message: str) -> Refusal:
    """The server cannot do it now, and may later."""
    return Refusal(Problem("unavailable", message, 503))


_KINDS: tuple[tuple[type[Exception], str, int], ...] = (
    (UnreadableFile, "unreadable", 422),
    (errors.MissingExtra, "not_installed", 501),
    (errors.MessageDeleted, "deleted", 410),
    (errors.MessageIdUsed, "id_used", 409),
    (errors.UnknownMessage, "not_found", 404),
    (errors.ConfigurationError, "invalid_request", 400),
    (errors.DecisionError, "not_decidable", 409),
    (errors.TurnCancelled, "cancelled", 409),
    (errors.LimitExceeded, "limit_exceeded", 422),
    (errors.ToolError, "tool_failed", 422),
    (errors.OutputError, "output_failed", 422),
    (errors.ModelError, "model_failed", 502),
)


def explain(error: BaseException) -> Problem:
    """An error as a client may see it. Messages that could hold secrets go only to the log."""
    if isinstance(error, Refusal):
        return error.problem
    if isinstance(error, errors.StoreError):
        logger.error("%s", error)
        return unavailable("The store cannot be used. The server's log says why.").problem
    if isinstance(error, errors.AuthenticationError):
        logger.error("%s", error)
        return Problem("model_failed", "The model's provider refused the server's key.", 502)
    for kind, code, status in _KINDS:
        if isinstance(error, kind):
            return Problem(code, str(error), status)
    wraps_another = type(error) is errors.RetinueError and error.__cause__ is not None
    if isinstance(error, errors.RetinueError) and not wraps_another:
        return Problem("refused", str(error), 422)
    logger.error("A request failed.", exc_info=error)
    return Problem("internal", "Something failed. The server's log says what.", 500)
