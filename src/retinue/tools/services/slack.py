"""Reading, searching and posting in Slack. To talk with people there, use a channel."""

import html
import math
import os
import re
import time
from contextlib import suppress
from datetime import date, timedelta
from typing import Annotated, Any, TypeAlias
from urllib.parse import urlencode

from msgspec import structs
from pydantic import Field
from yarl import URL

from retinue import Attachment, Auth, OutcomeUnknown, ToolError, tool
from retinue._support import slack
from retinue._support.runtime import in_thread
from retinue.core.net.service import MAX_RESPONSE_BYTES, Paging, Response, Service
from retinue.tools.services.api import Api, Found, optional, publishes, reads, required
from retinue.tools.support.records import dig, document, moment, record
from retinue.tools.support.toolkit import explained, redeclare
from retinue.tools.support.types import Limit, SearchLimit, Words
from retinue.tools.support.workspace import DEFAULT_ROOT, InFolder, Root
from retinue.tools.time.moments import find_zone, parse_moment
from retinue.tools.web.pages import readable

Time: TypeAlias = Annotated[
    str | None, Field(description="As `2025-03-09` or `2025-03-09 14:30+01:00`. UTC by default.")
]

# The errors with which Slack turns a message down. After any other, it may have been posted.
_REFUSAL = re.compile(
    r"(invalid|missing|no|not|restricted|token|too_many)_\w+|\w+_(denied|not_found|too_long)"
    r"|account_inactive|is_archived|rate_?limited"
)
_DOMAINS = (".slack.com", ".slack-gov.com")
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_PAGE_TYPES = ("html", "quip", "canvas", "email")


class Slack(Api, InFolder):
    """Reads, posts and shares files in the Slack channels that a bot has joined.

    Args:
        user_token: For searching, which Slack does not allow a bot. Or `SLACK_USER_TOKEN`.
    """

    reaches_outside = True

    def __init__(
        self,
        root: Root = DEFAULT_ROOT,
        *,
        api_key: str | None = None,
        user_token: str | None = None,
        base_url: str = "https://slack.com/api",
    ) -> None:
        headers = {"Content-Type": "application/json; charset=utf-8"}
        auth = required(Auth.bearer("SLACK_BOT_TOKEN"), api_key)
        super().__init__(base_url, auth, headers=headers)
        InFolder.__init__(self, root)
        self._searcher = Api(base_url, optional(Auth.bearer("SLACK_USER_TOKEN"), user_token))
        if self._searcher.service.auth is None:
            redeclare(self, "slack_search", hidden=True)

    @staticmethod
    def _gaps(response: Response, page: Any) -> list[str]:
        gaps = ["Older messages are hidden by the workspace's plan."] * bool(page.get("is_limited"))
        if page.get("has_more") and not dig(page, "response_metadata.next_cursor"):
            gaps.append("Slack has more, and gave no way to get it.")
        return gaps

    @reads
    async def slack_channels(self, name: str = "") -> str:
        """List the public channels and their ids, or those with this in their name."""
        found = await self._all("conversations.list", "channels", 4_000, exclude_archived=True)
        named = [one for one in found.items if name.lstrip("#").lower() in one["name"]]
        return found._replace(items=named).listed(_channel, "No public channel was found.")

    @reads
    async def slack_read(
        self,
        channel: Words,
        thread: str | None = None,
        since: Time = None,
        until: Time = None,
        limit: Limit = 20,
    ) -> str:
        """Read the latest messages in the channel with this id, or the start of a `ts`'s thread."""
        method = "conversations.replies" if thread else "conversations.history"
        asked = {"channel": channel, "ts": thread}
        if period := _period(since, until):
            # Slack leaves out a message at either end, and `since` is meant to be included.
            asked |= {"oldest": f"{max(period[0] - 1e-6, 0):.6f}", "latest": f"{period[1]:.6f}"}
        return (await self._all(method, "messages", limit, **asked)).listed(_message)

    @reads
    async def slack_search(
        self, query: Words, newest_first: bool = False, limit: SearchLimit = 10
    ) -> str:
        """Search public channels, as in `outage in:#ops from:@bo after:2025-03-01`."""
        if self._searcher.service.auth is None:
            raise ToolError("Searching Slack needs a user's token in SLACK_USER_TOKEN.")
        # The token also finds its owner's private messages, which the bot's users may not see.
        paging = Paging(
            items=lambda page: list(filter(_is_public, _accepted(page)["messages"]["matches"])),
            cursor=lambda page: _next_page(page["messages"]),
        )
        asked = {"query": query, "count": 100, "sort": "timestamp" if newest_first else "score"}
        found = await self._searcher._collect("search.messages", paging, limit, asked)
        return found.listed(_match)

    @reads
    async def slack_files(
        self, channel: Words, since: Time = None, until: Time = None, limit: Limit = 20
    ) -> str:
        """List the files that were shared in a channel."""
        asked: dict[str, Any] = {"channel": channel, "count": min(limit, 100)}
        if period := _period(since, until):
            asked |= {"ts_from": math.ceil(period[0]), "ts_to": math.ceil(period[1]) - 1}
        paging = Paging(items=lambda page: _accepted(page)["files"], cursor=_next_page)
        return (await self._collect("files.list", paging, limit, asked)).listed(_file)

    @tool(effect="read", untrusted=True, echoes=True)
    async def slack_read_file(self, id: Words) -> str | Attachment:
        """Read a document or a text file, or look at a picture, by its id such as F012AB3CD."""
        file = await self._content(id)
        if file.content_type not in _PICTURES:
            return document(await in_thread(readable, file))
        with explained():
            return Attachment.from_bytes(file.body, file.content_type, name=id, untrusted=True)

    @tool(untrusted=True)
    async def slack_download(self, id: Words, to: str) -> str:
        """Save a file from Slack as a new file in the working folder."""
        self.workspace.vacant(to)
        return await in_thread(self.workspace.save, to, (await self._content(id)).body)

    @reads
    async def slack_user(self, id: Words) -> str:
        """Find out who a user id such as U012AB3CD is."""
        user = _accepted(await self._get("users.info", {"user": id}))["user"]
        name = user.get("real_name") or user["name"]
        title, zone = dig(user, "profile.title"), user.get("tz")
        return record(name, title=title, time_zone=zone, deactivated=user.get("deleted"))

    @publishes
    async def slack_post(
        self,
        channel: Words,
        text: Annotated[str, Field(min_length=1, max_length=8_000)],
        thread: str | None = None,
    ) -> str:
        """Post in a channel, or in the thread under a `ts`. Mentions notify nobody."""
        message = {
            "channel": channel,
            "text": html.escape(text, quote=False),
            "thread_ts": thread,
            "unfurl_links": False,
            "unfurl_media": False,
        }
        return record("Posted.", ts=(await self._post("chat.postMessage", message)).get("ts"))

    @publishes
    async def slack_upload(self, channel: Words, path: str, thread: str | None = None) -> str:
        """Share a file from the working folder in the channel with this id, or in a thread."""
        data = await in_thread(self.workspace.file(path, limit=MAX_RESPONSE_BYTES).read_bytes)
        name = os.path.basename(path)
        if not data:
            raise ToolError(f"{path} is empty, and Slack takes no empty file.")
        try:
            id = await self._stage(name, data)
        except OutcomeUnknown as error:
            raise ToolError(f"The file was not shared. {error}") from None
        shared = {"files": [{"id": id, "title": name}], "channel_id": channel, "thread_ts": thread}
        await self._post("files.completeUploadExternal", shared)
        return record("Shared.", id=id)

    async def _post(self, method: str, body: dict[str, Any]) -> Any:
        answer = await self._write("POST", method, body)
        if not (answer.get("ok") or _REFUSAL.fullmatch(str(answer.get("error")))):
            raise OutcomeUnknown(record("Slack failed while posting.", error=answer.get("error")))
        return _accepted(answer)

    async def _stage(self, name: str, data: bytes) -> str:
        """Send a file's content, and give its id. Nobody sees it yet, so this may be repeated."""
        response = await self.service.request(
            "POST",
            "files.getUploadURLExternal",
            data=urlencode({"filename": name, "length": len(data)}).encode(),
            headers={"Content-Type": "application/x-www-form-urlencoded"},
            repeatable=True,
        )
        slot = _accepted(response.json())
        await Service(self._at_slack(slot["upload_url"])).request("POST", "", data=data)
        return str(slot["file_id"])

    async def _content(self, id: str) -> Response:
        file = _accepted(await self._get("files.info", {"file": id}))["file"]
        if file.get("is_external") or not file.get("url_private"):
            raise ToolError(record("Slack does not hold that file.", url=file.get("url_private")))
        if (size := file.get("size", 0)) > MAX_RESPONSE_BYTES:
            raise ToolError(f"That file has {size:,} bytes; the limit is {MAX_RESPONSE_BYTES:,}.")
        url = self._at_slack(file["url_private"])
        response = await Service(url, auth=self.service.auth).request("GET", "")
        # To a token that may not read a file, Slack can answer with its sign-in page.
        is_page = response.content_type == "text/html"
        if is_page and file.get("filetype") not in _PAGE_TYPES and len(response.body) != size:
            raise ToolError("Slack gave a web page instead of the file. The bot needs files:read.")
        return structs.replace(response, url=url)

    def _at_slack(self, address: str) -> str:
        """An address from one of Slack's answers, if a file or the token may go there."""
        url, own = URL(address), URL(self.service.base_url)
        is_slacks = url.scheme == "https" and (url.host or "").endswith(_DOMAINS)
        if not (is_slacks or (url.absolute and url.origin() == own.origin())):
            raise ToolError(f"That file's address is not Slack's, but {url.host}'s.")
        return address

    async def _all(self, method: str, key: str, limit: int, **query: Any) -> Found:
        paging = Paging(
            "cursor",
            items=lambda page: _accepted(page)[key],
            cursor=lambda page: dig(page, "response_metadata.next_cursor"),
        )
        asked = {**query, "limit": min(limit, 200)}
        return await self._collect(method, paging, limit, asked)


def _channel(channel: dict[str, Any]) -> str:
    return record(f"#{channel['name']}", dig(channel, "purpose.value"), id=channel["id"])


def _message(message: dict[str, Any]) -> str:
    bot = message.get("username") or dig(message, "bot_profile.name") or message.get("bot_id")
    reactions = message.get("reactions") or ()
    return record(
        f"From {message.get('user') or bot}",
        slack.whole_text(message),
        at=moment(message["ts"]),
        ts=message["ts"],
        replies=message.get("reply_count"),
        file_ids=dig(message, "files.id"),
        reactions=[f"{one.get('name')} {one.get('count')}" for one in reactions],
    )


def _is_public(match: dict[str, Any]) -> bool:
    channel = match.get("channel") or {}
    is_direct = channel.get("is_im") or channel.get("is_mpim") or match.get("type") == "im"
    return channel.get("is_private") is False and channel["id"].startswith("C") and not is_direct


def _match(match: dict[str, Any]) -> str:
    channel, link = match["channel"], match.get("permalink") or ""
    where = record(
        f"In #{channel.get('name')}",
        channel=channel["id"],
        thread=URL(link).query.get("thread_ts"),
        url=link,
    )
    return f"{where}\n{_message(match)}"


def _file(file: dict[str, Any]) -> str:
    return record(
        file.get("name") or file.get("title") or "(not available)",
        id=file["id"],
        bytes=file.get("size"),
        by=file.get("user"),
        at=moment(file.get("created")),
    )


def _next_page(answer: dict[str, Any]) -> int | None:
    page, pages = dig(answer, "paging.page") or 1, dig(answer, "paging.pages") or 1
    return page + 1 if page < pages else None


def _period(since: str | None, until: str | None) -> tuple[float, float] | None:
    """Its start and end in Unix time. An `until` that is only a date takes in that whole day."""
    if not (since or until):
        return None
    utc = find_zone("UTC")
    start = parse_moment(since, utc).timestamp() if since else 0
    end = parse_moment(until, utc).timestamp() if until else time.time()
    with suppress(ValueError):
        date.fromisoformat((until or "").strip())
        end += timedelta(days=1).total_seconds()
    if start >= end:
        raise ToolError("`since` must be before `until`, which is now if it is left out.")
    return start, end


def _accepted(answer: Any) -> Any:
    if not answer.get("ok"):
        raise ToolError(record(f"Slack refused: {answer.get('error')}", needs=answer.get("needed")))
    return answer
