"""The `slack` channel: Socket Mode, or signed events."""

import asyncio
import html
import json
import logging
import re
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs

from retinue import ConfigurationError, OutcomeUnknown, ToolError
from retinue._support import slack
from retinue._support.extras import needs_extra
from retinue.channels import markup
from retinue.channels.platform import (
    API,
    BAD_SIGNATURE,
    BadCredentials,
    same_secret,
    setting,
    sign,
    take,
)
from retinue.core.channels import (
    Button,
    File,
    Inbox,
    Incoming,
    Outgoing,
    Part,
    Place,
    Quote,
    Traits,
    TryLater,
    WebhookRequest,
    WebhookResponse,
)

LIMIT = 3_000
MAX_AGE_SECONDS = 300
_DOMAINS = (".slack.com", ".slack-gov.com")
_WRITTEN = (None, "file_share", "thread_broadcast")
_MAX_THREAD_PAGES = 5
_MAX_QUOTED = 10
_BAD_TOKENS = ("invalid_auth", "not_authed", "account_inactive", "token_revoked", "token_expired")


def _escape(text: str) -> str:
    """Mentions are written in angle brackets, so this also disarms them."""
    return html.escape(text, quote=False)


def _literal(text: str) -> str:
    return _escape(markup.without_fences(text))


def _link(text: str, url: str) -> str:
    return f"<{_escape(url)}|{text}>"


MRKDWN = markup.Dialect(_literal, _literal, {**markup.CHAT_MARKS, "link": _link})


class Slack:
    """A Slack app. It answers direct messages, and mentions in their threads.

    Args:
        token: The bot's. The default is `SLACK_BOT_TOKEN`.
        app_token: Connects in Socket Mode. Or `SLACK_APP_TOKEN`.
        signing_secret: Takes events and clicks as webhooks. Or `SLACK_SIGNING_SECRET`.
        base_url: Another Web API. Or `SLACK_BASE_URL`.
    """

    traits = Traits()

    def __init__(
        self,
        token: str | None = None,
        *,
        app_token: str | None = None,
        signing_secret: str | None = None,
        base_url: str | None = None,
        name: str = "slack",
    ) -> None:
        self.name = name
        base_url = setting(base_url, "SLACK_BASE_URL", "https://slack.com/api")
        self._api = API(base_url, f"Bearer {setting(token, 'SLACK_BOT_TOKEN')}")
        self._app_token = setting(app_token, "SLACK_APP_TOKEN", "")
        self._secret = setting(signing_secret, "SLACK_SIGNING_SECRET", "")
        if not (self._app_token or self._secret):
            raise ConfigurationError(
                "Set SLACK_APP_TOKEN for Socket Mode, or SLACK_SIGNING_SECRET for webhooks."
            )
        self.webhook = self._webhook if self._secret else None
        self._user = ""

    async def listen(self, inbox: Inbox) -> None:
        self._user = (await self._call("auth.test")).get("user_id", "")
        if not self._app_token:
            await asyncio.Future()
        with needs_extra("slack"):
            from slack_sdk.socket_mode.aiohttp import SocketModeClient
            from slack_sdk.web.async_client import AsyncWebClient

        async def on_request(client: Any, request: Any) -> None:
            await take(inbox, request.payload, _parse)
            await client.send_socket_mode_response({"envelope_id": request.envelope_id})

        # The SDK would try a wrong token for ever, so the first address is asked for here.
        signed = {"Authorization": f"Bearer {self._app_token}"}
        opened = await self._call("apps.connections.open", headers=signed)
        web = AsyncWebClient(base_url=f"{self._api.base_url}/")
        client = SocketModeClient(self._app_token, logging.getLogger("slack_sdk"), web)
        client.wss_uri = opened["url"]
        client.socket_mode_request_listeners.append(on_request)
        try:
            await client.connect()  # type: ignore[no-untyped-call]
            await asyncio.Future()
        finally:
            await client.close()  # type: ignore[no-untyped-call]

    async def _webhook(self, request: WebhookRequest, inbox: Inbox) -> WebhookResponse:
        if not self._is_signed(request):
            return BAD_SIGNATURE
        challenges = []

        def parse(body: bytes) -> Iterator[Incoming]:
            is_form = body.startswith(b"payload=")
            payload = json.loads(parse_qs(body.decode())["payload"][0] if is_form else body)
            if payload["type"] == "url_verification":
                challenges.append(str(payload["challenge"]))
            return _parse(payload)

        await take(inbox, request.body, parse)
        return WebhookResponse(text="".join(challenges))

    def _is_signed(self, request: WebhookRequest) -> bool:
        stamp = request.headers.get("x-slack-request-timestamp", "")
        if not re.fullmatch(r"[0-9]{1,12}", stamp):
            return False
        expected = "v0=" + sign(self._secret, b"v0:%s:%s" % (stamp.encode(), request.body))
        is_recent = abs(time.time() - int(stamp)) <= MAX_AGE_SECONDS
        return is_recent and same_secret(request.headers.get("x-slack-signature", ""), expected)

    def render(
        self, markdown: str, buttons: tuple[Button, ...], files: tuple[File, ...]
    ) -> list[Part]:
        return markup.render(markdown, MRKDWN, LIMIT, buttons, files)

    async def send(self, outgoing: Outgoing) -> str:
        place = outgoing.place
        thread = {"thread_ts": place.thread} if place.thread else {}
        if outgoing.part.files:
            return await self._upload(outgoing.part.files[0], {"channel_id": place.chat, **thread})
        fields = {"channel": place.chat, **thread, "unfurl_links": False, "unfurl_media": False}
        return await self._write("chat.postMessage", outgoing.part, fields)

    async def edit(self, message_id: str, outgoing: Outgoing) -> None:
        fields = {"channel": outgoing.place.chat, "ts": message_id}
        await self._write("chat.update", outgoing.part, fields)

    async def download(self, file: File) -> bytes:
        return await self._api.fetch(file.source, _DOMAINS)

    async def look_up(self, message: Incoming) -> Quote | None:
        """What was written in a message's thread since its sender last wrote to the bot there."""
        place, ts = message.place, message.id.rpartition(" ")[2]
        unseen: list[dict[str, Any]] = []
        has_written = False
        for one in await self._thread(place, ts):
            is_to_us = f"<@{self._user}>" in one.get("text", "")
            is_to_us = is_to_us if place.shared else one["ts"] != place.thread
            if one.get("user") == message.sender and is_to_us:
                unseen, has_written = [], True
            elif not (has_written and one.get("user") == self._user):
                unseen.append(one)
        if not unseen:
            return None
        unseen = unseen[:1] + unseen[1:][-_MAX_QUOTED:]
        is_own = all(one.get("user") == message.sender for one in unseen)
        lines = [f"{_author(one)}: {slack.whole_text(one)}" for one in unseen]
        has_foreign_parts = any(one.get("attachments") or one.get("files") for one in unseen)
        return Quote("\n\n".join(lines), "sender" if is_own and not has_foreign_parts else "other")

    async def _thread(self, place: Place, before: str) -> list[dict[str, Any]]:
        """The messages that people and apps have written in a thread, the oldest first."""
        query = {"channel": place.chat, "ts": place.thread, "latest": before, "limit": 200}
        messages: list[dict[str, Any]] = []
        for _ in range(_MAX_THREAD_PAGES):
            page = await self._call("conversations.replies", query=query)
            messages += page.get("messages", ())
            if not (cursor := page.get("response_metadata", {}).get("next_cursor")):
                break
            query["cursor"] = cursor
        written = [one for one in messages if one.get("subtype") in (*_WRITTEN, "bot_message")]
        return [one for one in written if float(one["ts"]) < float(before)]

    async def _write(self, method: str, part: Part, fields: dict[str, Any]) -> str:
        fields = {**fields, "text": _escape(part.plain), "parse": "none"}
        # Without `verbatim`, Slack would turn a bare @channel into a mention.
        styled = {"type": "mrkdwn", "text": part.text, "verbatim": True}
        try:
            sent = await self._call(method, json={**fields, "blocks": _blocks(styled, part)})
        except ToolError as error:
            if "invalid_blocks" not in str(error):
                raise
            plain = {"type": "plain_text", "text": part.plain}
            sent = await self._call(method, json={**fields, "blocks": _blocks(plain, part)})
        return str(sent["ts"])

    async def _upload(self, file: File, where: dict[str, str]) -> str:
        try:
            size = {"filename": file.name, "length": str(len(file.data))}
            slot = await self._call("files.getUploadURLExternal", data=size)
            await API(slot["upload_url"]).request("POST", "", data=file.data)
        except OutcomeUnknown as error:
            # Nobody sees a file until its upload is completed.
            raise TryLater(str(error)) from None
        files = [{"id": slot["file_id"], "title": file.name}]
        await self._call("files.completeUploadExternal", json={"files": files, **where})
        return str(slot["file_id"])

    async def _call(self, method: str, **options: Any) -> Any:
        if "json" in options:
            options["headers"] = {"Content-Type": "application/json; charset=utf-8"}
        answer = await self._api.call("GET" if "query" in options else "POST", method, **options)
        if answer.get("ok"):
            return answer
        error = answer.get("error")
        message = f"Slack refused {method}: {error}."
        if error in _BAD_TOKENS:
            raise BadCredentials(message)
        if error in ("ratelimited", "rate_limited", "service_unavailable"):
            raise TryLater(message)
        if error in ("internal_error", "fatal_error", "request_timeout"):
            raise OutcomeUnknown(message)
        raise ToolError(message)


def _blocks(text: dict[str, Any], part: Part) -> list[dict[str, Any]]:
    buttons = [
        {
            "type": "button",
            "text": {"type": "plain_text", "text": button.label},
            "action_id": f"retinue-{number}",
            "value": button.value,
        }
        for number, button in enumerate(part.buttons)
    ]
    actions = [{"type": "actions", "elements": buttons}] if buttons else []
    return [{"type": "section", "text": text}, *actions]


def _parse(payload: dict[str, Any]) -> Iterator[Incoming]:
    if payload.get("type") == "block_actions":
        yield from _clicks(payload)
    if payload.get("type") != "event_callback":
        return
    event = payload["event"]
    is_direct = event["type"] == "message" and event.get("channel_type") == "im"
    is_written = event.get("subtype") in _WRITTEN and not event.get("bot_id")
    if not (is_written and (is_direct or event["type"] == "app_mention")):
        return
    text = event.get("text") or ""
    for ours in payload.get("authorizations") or ():
        text = text.replace(f"<@{ours['user_id']}>", "")
    text = slack.plain(text)
    shared = [slack.attachment_text(one) for one in event.get("attachments", ()) if _is_share(one)]
    # A table that a person pastes arrives as an attachment. Other attachments are previews.
    tables = [slack.own_text(one) for one in event.get("attachments", ()) if _is_table(one)]
    files, hidden = [], []
    for file in event.get("files", ()):
        if "url_private" in file:
            name, media_type = file.get("name", ""), file.get("mimetype", "")
            files.append(File(name, media_type, source=file["url_private"]))
        else:
            # In some shared channels, Slack names a file without saying where it is.
            hidden.append("[A file that cannot be fetched]")
    is_reply = event.get("thread_ts", event["ts"]) != event["ts"]
    thread = event.get("thread_ts") or ("" if is_direct else event["ts"])
    yield Incoming(
        f"{event['channel']} {event['ts']}",
        event["user"],
        Place(event["channel"], thread, shared=not is_direct),
        "\n\n".join([text, *tables, *shared, *hidden]).strip(),
        tuple(files),
        untrusted="a forwarded message" if shared else "",
        replied_to=Quote() if is_reply else None,
    )


def _is_share(attachment: dict[str, Any]) -> bool:
    """Whether it is a message that was forwarded, or whose link was pasted."""
    return bool(attachment.get("is_share") or attachment.get("is_msg_unfurl"))


def _is_table(attachment: dict[str, Any]) -> bool:
    kinds = {block.get("type") for block in attachment.get("blocks") or ()}
    return kinds == {"table"} and attachment.keys() <= {"id", "fallback", "blocks"}


def _author(message: dict[str, Any]) -> str:
    return f"<@{message['user']}>" if "user" in message else message.get("username", "An app")


def _clicks(payload: dict[str, Any]) -> Iterator[Incoming]:
    for action in payload["actions"]:
        if action["action_id"].startswith("retinue-"):
            user, chat, card = payload["user"]["id"], payload["channel"]["id"], payload["message"]
            place = Place(chat, card.get("thread_ts", ""), shared=not chat.startswith("D"))
            id = f"click {user} {action['action_ts']}"
            yield Incoming(id, user, place, action["value"], clicked=card["ts"])
