"""From a provider's error, in whatever shape, to a typed one."""

import re
import time
from typing import Any

import msgspec

from retinue import errors
from retinue.core.text import shorten
from retinue.llm.facts import retirement_of

# These stay uncompiled until something fails, so that they cost nothing at the start.
_BAD_KEY = (
    r"api_key_invalid|(incorrect|invalid) (x-)?api.key|api key (not valid|expired)"
    r"|authentication_error|permission_error|unauthenticated"
)
_OVERFLOW = (
    r"context[ _](length|window|size|limit)|prompt (is )?too long|too_many_prompt_tokens"
    r"|maximum prompt length|input is too long|exceeds the maximum number of tokens"
    r"|input tokens exceed|too.many.(input.)?tokens|exceeded model token limit"
    r"|range of input length|prompt exceeds max length|request_too_large"
)
_FILTERED = r"content[ _](filter|policy|management policy)|data_?inspection_?failed|invalid_prompt"
_UNKNOWN_MODEL = (
    r"model_not_found|deploymentnotfound|model_decommissioned|invalid.model|unknown model"
    r"|model identifier is invalid|not a valid model|model not exist|\"model: "
    r"|models?[ /].{0,200}(not found|does not exist)|model \S+ is not supported"
)
# Most of these come as a 429, but no wait within a turn cures them.
_OUT_OF_CREDIT = (
    r"insufficient_quota|credit.balance.(is.too.low|exhausted)|billing_hard_limit"
    r"|(spend|usage)_limit_(exceeded|reached)|reached your specified.{0,40}usage limits"
    r"|exceeded_current_quota|\"quotaId\":\s*\"\w*PerDay|\"code\":\s*\"(1113|130[89]|131[013-9]|132[01])\""
)
_RATE_LIMIT = r"rate[ _]?limit|resource_exhausted|throttl|too.many.requests"
_INVALID = r"invalid_request|invalid_argument"
_BAD_GENERATION = r"tool_use_failed|json_validate_failed|output_parse_failed"
_VOID_REASONING = (
    r"bound to a different|invalid .?signature.? in .?thinking|invalid .?data.? in .?redacted"
    r"|encrypted.content.{0,200}(verified|decrypted)|thinking.{0,60}cannot be modified"
    r"|container.{0,80}(expired|not found)"
)
_BAD_ATTACHMENT = r"image|document|\bfile|audio|video|media|mime|\bpdf|\burl\b|download"
_GONE = r"deprecat|retired|decommission|shut down|no longer (available|supported)"
_RETRY_DELAY = r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"'
_MAX_SCANNED = 8_000


def failure(
    model: str, body: bytes, status: int | None = None, retry_after: float | None = None
) -> errors.ModelError:
    """The error for a failed response or, without a status, for an error inside a success."""
    text = body[:_MAX_SCANNED].decode(errors="replace")
    try:
        value = msgspec.json.decode(body)
        detail, code = _message_in(value) or text, _status_in(value)
    except (ValueError, RecursionError):
        detail, code = re.sub(r"<[^<>]*>", " ", text), None
    if retry_after is None and (delay := re.search(_RETRY_DELAY, text)):
        retry_after = float(delay[1])
    if status is not None and 300 <= status < 400:
        detail = "It is a redirect, which could take the key elsewhere. Give the final base_url."
    heading = f"{model} answered {status}" if status else f"{model} reported an error"
    message = f"{heading}: {shorten(' '.join(detail.split()), 500)}"
    return _kind(status or code, text)(message, status=status, retry_after=retry_after)


def refuses_reasoning(error: errors.ModelError) -> bool:
    """Whether a provider no longer accepts reasoning that it signed."""
    return _says(_VOID_REASONING, str(error))


def refuses_attachment(error: errors.ModelError) -> bool:
    """Whether an attachment may be why a provider refused a request."""
    return _says(_BAD_ATTACHMENT, str(error).partition(": ")[2])


def retirement_note(model: str, error: errors.ModelError) -> str:
    """What to add to a provider's refusal of a model that it has retired, or an empty string.

    Such a model is not refused beforehand, since a gateway or a contract may still serve its name.
    """
    retirement = retirement_of(model)
    if retirement is None or retirement.date > time.strftime("%Y-%m-%d", time.gmtime()):
        return ""
    if not (isinstance(error, errors.UnknownModel) or _says(_GONE, str(error))):
        return ""
    when = f" on {retirement.date}" if retirement.date else ""
    provider = model.partition(":")[0]
    advice = f" Use {provider}:{retirement.successor}." if retirement.successor else ""
    return f"{model} was retired{when}.{advice}"


def _says(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None


def _message_in(value: Any) -> str:
    if isinstance(value, list) and value:
        return _message_in(value[0])
    if not isinstance(value, dict):
        return value if isinstance(value, str) else ""
    names = ("error", "message", "Message", "detail")
    message = _message_in(next(filter(None, map(value.get, names)), None))
    metadata = value.get("metadata")
    if isinstance(metadata, dict) and "raw" in metadata:
        # A gateway's own message says only that the provider behind it failed.
        return f"{message}: {metadata['raw']}"
    return message


def _status_in(value: Any) -> int | None:
    error = value.get("error") if isinstance(value, dict) else None
    code = (error.get("code") or error.get("status_code")) if isinstance(error, dict) else None
    return code if isinstance(code, int) and 400 <= code < 600 else None


def _kind(status: int | None, text: str) -> type[errors.ModelError]:
    if status == 403 and _says(r"flagged|moderation", text):
        return errors.ContentFiltered
    if status in (401, 403) or (status in (400, None) and _says(_BAD_KEY, text)):
        return errors.AuthenticationError
    if status == 402 or _says(_OUT_OF_CREDIT, text):
        return errors.ModelError
    if status == 429 or (status is None and _says(_RATE_LIMIT, text)):
        return errors.RateLimited
    if _says(_BAD_GENERATION, text):
        return errors.ProviderUnavailable
    if status == 413 or _says(_OVERFLOW, text):
        return errors.ContextOverflow
    if status is not None and (status in (408, 409, 424, 498) or status >= 500):
        return errors.ProviderUnavailable
    if _says(_FILTERED, text):
        return errors.ContentFiltered
    if _says(_UNKNOWN_MODEL, text):
        return errors.UnknownModel
    if status is None:
        return errors.InvalidRequest if _says(_INVALID, text) else errors.ProviderUnavailable
    return errors.InvalidRequest if status in (400, 415, 422) else errors.ModelError
