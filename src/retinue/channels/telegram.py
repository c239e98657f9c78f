"""The `telegram` channel: the Bot API, by long poll or webhook."""

import asyncio
import html
import json
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from retinue import ConfigurationError, RetinueError
from retinue._support.runtime import run_all
from retinue.channels import markup
from retinue.channels.platform import (
    API,
    BAD_SIGNATURE,
    multipart,
    same_secret,
    setting,
    take,
)
from retinue.channels.telegram_messages import (
    files_of,
    is_borrowed,
    quote_of,
    text_of,
)
from retinue.core.channels import (
    Button,
    File,
    Inbox,
    Incoming,
    Outgoing,
    Part,
    Place,
    Traits,
    WebhookRequest,
    WebhookResponse,
)
from retinue.core.net.service import ServiceError
from retinue.core.text import json_text

logger = logging.getLogger("retinue.channels")

LIMIT = 4_096
_POLL_SECONDS = 30
_UPDATES = ["message", "callback_query"]
_PHOTOS = ("image/jpeg", "image/png")

HTML = markup.Dialect(
    html.escape,
    html.escape,
    {
        "bold": lambda text, _: f"<b>{text}</b>",
        "italic": lambda text, _: f"<i>{text}</i>",
        "strike": lambda text, _: f"<s>{text}</s>",
        "code": lambda text, _: f"<code>{text}</code>",
        "block": lambda text, language: (
            f'<pre><code class="language-{language}">{text}</code></pre>'
            if language
            else f"<pre>{text}</pre>"
        ),
        "link": lambda text, url: f'<a href="{html.escape(url)}">{text}</a>',
        "quote": lambda text, _: f"<blockquote>{text}</blockquote>",
    },
)


class Telegram:
    """A Telegram bot. In groups it answers when it is mentioned or replied to.

    Args:
        token: The default is `TELEGRAM_BOT_TOKEN`.
        webhook_secret: Takes webhooks instead of polling. Or `TELEGRAM_WEBHOOK_SECRET`.
        webhook_url: Is registered with Telegram at the start. Or `TELEGRAM_WEBHOOK_URL`.
        base_url: Another Bot API server. Or `TELEGRAM_BASE_URL`.
    """

    traits = Traits(typing_seconds=4.5)

    def __init__(
        self,
        token: str | None = None,
        *,
        webhook_secret: str | None = None,
        webhook_url: str | None = None,
        base_url: str | None = None,
        name: str = "telegram",
    ) -> None:
        self.name = name
        self._token = setting(token, "TELEGRAM_BOT_TOKEN")
        if not re.fullmatch(r"\d+:[\w-]+", self._token):
            raise ConfigurationError("A Telegram token looks like 123456:ABC-DEF. This does not.")
        self._secret = setting(webhook_secret, "TELEGRAM_WEBHOOK_SECRET", "")
        self._webhook_url = setting(webhook_url, "TELEGRAM_WEBHOOK_URL", "")
        if self._webhook_url and not self._secret:
            raise ConfigurationError("A webhook needs a secret: set TELEGRAM_WEBHOOK_SECRET.")
        base_url = setting(base_url, "TELEGRAM_BASE_URL", "https://api.telegram.org")
        self._api = API(base_url, delay_in=lambda body: body["parameters"]["retry_after"])
        self._id = self._token.partition(":")[0]
        self._mention: re.Pattern[str] | None = None
        self._moved: dict[str, str] = {}
        self.webhook = self._webhook if self._secret else None

    async def listen(self, inbox: Inbox) -> None:
        await self._learn_name()
        if not self._secret:
            await self._poll(inbox)
        if self._webhook_url:
            # One connection, or Telegram delivers a chat's messages out of order.
            hook = {"url": self._webhook_url, "secret_token": self._secret, "max_connections": 1}
            await self._call("setWebhook", **hook, allowed_updates=_UPDATES)
        await asyncio.Future()

    async def _learn_name(self) -> None:
        if self._mention is None:
            name = (await self._call("getMe"))["username"]
            self._mention = re.compile(rf"@{re.escape(name)}\b", re.IGNORECASE)

    async def _poll(self, inbox: Inbox) -> None:
        offset = 0
        while True:
            # Asking for a later offset is what acknowledges the updates before it.
            updates = await self._call(
                "getUpdates", offset=offset, timeout=_POLL_SECONDS, allowed_updates=_UPDATES
            )
            await run_all(take(inbox, update, self._parse) for update in updates)
            for update in updates:
                offset = update["update_id"] + 1
                if answer := _click_answer(update):
                    with suppress(RetinueError):
                        await self._call("answerCallbackQuery", **answer)

    async def _webhook(self, request: WebhookRequest, inbox: Inbox) -> WebhookResponse:
        given = request.headers.get("x-telegram-bot-api-secret-token", "")
        if not same_secret(given, self._secret):
            return BAD_SIGNATURE
        await self._learn_name()
        answers = []

        def parse(body: bytes) -> Iterator[Incoming]:
            update = json.loads(body)
            answers.append(_click_answer(update))
            return self._parse(update)

        await take(inbox, request.body, parse)
        if not any(answers):
            return WebhookResponse()
        # Telegram runs a method that the response names, which saves waiting for a request.
        call = {"method": "answerCallbackQuery", **answers[0]}
        return WebhookResponse(200, json_text(call), "application/json")

    def _parse(self, update: dict[str, Any]) -> Iterator[Incoming]:
        if click := update.get("callback_query"):
            card = click["message"]
            id, sender = f"click {click['id']}", str(click["from"]["id"])
            yield Incoming(id, sender, _place(card), click["data"], clicked=str(card["message_id"]))
        message = update.get("message")
        if not message or message["from"].get("is_bot"):
            return
        place = _place(message)
        text, quote = text_of(message), quote_of(message, self._id)
        files = tuple(files_of(message))
        if not (text or files):
            # It is one of Telegram's own notices.
            return
        is_to_us = quote is not None and quote.by == "agent"
        if place.shared:
            assert self._mention is not None
            text, mentions = self._mention.subn("", text)
            if not (mentions or is_to_us):
                return
        yield Incoming(
            f"{self._id} {place.chat} {message['message_id']}",
            str(message["from"]["id"]),
            place,
            text.strip(),
            files,
            untrusted="a forwarded message" if is_borrowed(message) else "",
            replied_to=quote,
        )

    def render(
        self, markdown: str, buttons: tuple[Button, ...], files: tuple[File, ...]
    ) -> list[Part]:
        return markup.render(markdown, HTML, LIMIT, buttons, files)

    async def send(self, outgoing: Outgoing) -> str:
        try:
            return await self._send(outgoing)
        except ServiceError as error:
            if not (moved := _new_chat_id(error)):
                raise
        logger.warning("The Telegram group %s is now %s.", outgoing.place.chat, moved)
        self._moved[outgoing.place.chat] = moved
        return await self._send(outgoing)

    async def _send(self, outgoing: Outgoing) -> str:
        where = self._where(outgoing.place)
        if outgoing.part.files:
            sent = await self._upload(where, outgoing.part.files[0])
        else:
            sent = await self._write("sendMessage", outgoing.part, where)
        return str(sent["message_id"])

    async def edit(self, message_id: str, outgoing: Outgoing) -> None:
        where = {"chat_id": self._where(outgoing.place)["chat_id"], "message_id": int(message_id)}
        try:
            await self._write("editMessageText", outgoing.part, where)
        except ServiceError as error:
            if "message is not modified" not in str(error):
                raise

    async def typing(self, place: Place) -> None:
        await self._call("sendChatAction", **self._where(place), action="typing")

    async def download(self, file: File) -> bytes:
        path = (await self._call("getFile", file_id=file.source))["file_path"]
        return await self._api.fetch(f"{self._api.base_url}/file/bot{self._token}/{path}", ())

    def _where(self, place: Place) -> dict[str, Any]:
        topic = {"message_thread_id": int(place.thread)} if place.thread else {}
        return {"chat_id": self._moved.get(place.chat, place.chat), **topic}

    async def _write(self, method: str, part: Part, where: dict[str, Any]) -> Any:
        # A preview would have Telegram fetch whatever URL a model wrote.
        fields = {**where, "link_preview_options": {"is_disabled": True}}
        if part.buttons:
            row = [{"text": button.label, "callback_data": button.value} for button in part.buttons]
            fields["reply_markup"] = {"inline_keyboard": [row]}
        try:
            return await self._call(method, **fields, text=part.text, parse_mode="HTML")
        except ServiceError as error:
            if "entit" not in str(error).lower():
                raise
        return await self._call(method, **fields, text=part.plain)

    async def _upload(self, where: dict[str, Any], file: File) -> Any:
        async def upload(kind: str) -> Any:
            path = f"bot{self._token}/send{kind.title()}"
            return (await self._api.call("POST", path, data=multipart(where, kind, file)))["result"]

        if file.media_type in _PHOTOS:
            # Telegram refuses photos of some sizes and shapes, and takes them as documents.
            with suppress(ServiceError):
                return await upload("photo")
        return await upload("document")

    async def _call(self, method: str, **fields: Any) -> Any:
        return (await self._api.call("POST", f"bot{self._token}/{method}", json=fields))["result"]


def _click_answer(update: dict[str, Any]) -> dict[str, Any]:
    """What stops a clicked button's spinner; empty for any other update."""
    click = update.get("callback_query")
    return {"callback_query_id": click.get("id")} if isinstance(click, dict) else {}


def _place(message: dict[str, Any]) -> Place:
    chat = message["chat"]
    topic = str(message["message_thread_id"]) if message.get("is_topic_message") else ""
    return Place(str(chat["id"]), topic, shared=chat["type"] != "private")


def _new_chat_id(error: ServiceError) -> str:
    """A group that has become a supergroup has a new id, which Telegram names in its refusal."""
    with suppress(ValueError, LookupError, TypeError):
        return str(json.loads(error.response.body)["parameters"]["migrate_to_chat_id"])
    return ""
