"""The `discord` channel. discord.py keeps the gateway's socket; requests are our own."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from yarl import URL

from retinue import RetinueError
from retinue._support.extras import needs_extra
from retinue.channels import markup
from retinue.channels.platform import API, multipart, setting, take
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
)

LIMIT = 2_000
_DOMAINS = (".discordapp.com", ".discordapp.net")
_NONCE_LENGTH = 25
_REPLY = 19
_WRITTEN = (0, _REPLY)
_COMPONENT_CLICK = 3
_ACKNOWLEDGE = 6
_ACTION_ROW, _BUTTON = 1, 2
_PRIMARY, _SECONDARY = 1, 2
_NO_EMBEDS = 4
_SPECIAL = re.compile(r"(https?://[^\s<>`]+)|[\\*_~`|<\[]|^[#>-]", re.MULTILINE)

MARKDOWN = markup.Dialect(
    lambda text: _SPECIAL.sub(lambda found: found[1] or f"\\{found[0]}", text),
    markup.without_fences,
    {
        "bold": markup.between("**"),
        "italic": markup.between("*"),
        "strike": markup.between("~~"),
        "code": lambda code, _: f"`` {code} ``" if "`" in code else f"`{code}`",
        "block": lambda code, language: f"```{language}\n{code}\n```",
        "link": lambda text, url: url if text == url else f"[{text}](<{url}>)",
        "quote": markup.quoted,
    },
)


class Discord:
    """A Discord bot. It answers direct messages and mentions, and needs no privileged intent.

    Args:
        token: The default is `DISCORD_BOT_TOKEN`.
        message_content: Ask for that privileged intent. Without it, in a server, Discord hides the
            text of someone else's message that a person replies to.
        base_url: Another API, for all of discord.py in this process. Or `DISCORD_BASE_URL`.
    """

    # Discord drops a repeated nonce for "a few minutes".
    traits = Traits(repeat_seconds=120, typing_seconds=8)

    def __init__(
        self,
        token: str | None = None,
        *,
        message_content: bool = False,
        base_url: str | None = None,
        name: str = "discord",
    ) -> None:
        self.name = name
        self._message_content = message_content
        self._token = setting(token, "DISCORD_BOT_TOKEN")
        base_url = setting(base_url, "DISCORD_BASE_URL", "https://discord.com/api/v10")
        self._api = API(base_url, f"Bot {self._token}", lambda body: body["retry_after"])
        self._api.headers["User-Agent"] = "DiscordBot (retinue, 1)"
        self._id = ""

    async def listen(self, inbox: Inbox) -> None:
        with needs_extra("discord"):
            import discord
            from discord.gateway import DiscordWebSocket

        self._id = (await self._api.call("GET", "users/@me"))["id"]
        gateway = await self._api.call("GET", "gateway/bot")
        discord.http.Route.BASE = self._api.base_url
        DiscordWebSocket.DEFAULT_GATEWAY = URL(gateway["url"])
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
        intents = discord.Intents(guilds=True, guild_messages=True, dm_messages=True)
        intents.message_content = self._message_content
        client = discord.Client(intents=intents, enable_debug_events=True, max_messages=None)

        @client.event
        async def on_socket_raw_receive(frame: str) -> None:
            await take(inbox, frame, self._parse)
            await self._acknowledge(frame)

        async with client:
            await client.start(self._token)

    async def _acknowledge(self, frame: str) -> None:
        if "INTERACTION_CREATE" not in frame:
            return
        with suppress(RetinueError, LookupError, TypeError, ValueError):
            click = json.loads(frame)["d"]
            if click["type"] == _COMPONENT_CLICK:
                path = "interactions/{id}/{token}/callback"
                await self._api.call("POST", path, path_values=click, json={"type": _ACKNOWLEDGE})

    def _parse(self, frame: str) -> Iterator[Incoming]:
        event = json.loads(frame)
        data = event.get("d")
        if event.get("t") == "INTERACTION_CREATE" and data["type"] == _COMPONENT_CLICK:
            user = data.get("member", data)["user"]["id"]
            value, card = data["data"]["custom_id"], data["message"]["id"]
            yield Incoming(data["id"], user, _place(data), value, clicked=card)
        if event.get("t") != "MESSAGE_CREATE" or data["author"].get("bot"):
            return
        place = _place(data)
        quote = self._quote(data)
        is_to_us = quote is not None and quote.by == "agent"
        is_mentioned = any(user["id"] == self._id for user in data["mentions"])
        if data["type"] not in _WRITTEN or (place.shared and not (is_mentioned or is_to_us)):
            return
        yield Incoming(
            data["id"],
            data["author"]["id"],
            place,
            re.sub(f"<@!?{self._id}>", "", _text(data)).strip(),
            tuple(_files(data)),
            untrusted="a forwarded message" if _forwarded(data) else "",
            replied_to=quote,
        )

    def _quote(self, data: dict[str, Any]) -> Quote | None:
        if data["type"] != _REPLY:
            return None
        # It is absent if that message was deleted.
        if not (earlier := data.get("referenced_message")):
            return Quote()
        names = [f"[File: {file.name}]" for file in _files(earlier)]
        text = "\n".join(filter(None, [_text(earlier), *_embeds(earlier), *names]))
        author = earlier.get("author", {}).get("id")
        if author == self._id:
            return Quote(text, "agent")
        is_borrowed = _forwarded(earlier) or earlier.get("embeds")
        is_own = author == data["author"]["id"] and not is_borrowed
        return Quote(text, "sender" if is_own else "other", tuple(_files(earlier)))

    def render(
        self, markdown: str, buttons: tuple[Button, ...], files: tuple[File, ...]
    ) -> list[Part]:
        return markup.render(markdown, MARKDOWN, LIMIT, buttons, files)

    async def send(self, outgoing: Outgoing) -> str:
        message = _message(outgoing.part)
        message |= {"nonce": outgoing.id[:_NONCE_LENGTH], "enforce_nonce": True}
        body: dict[str, Any] = {"json": message}
        for file in outgoing.part.files:
            message["attachments"] = [{"id": "0", "filename": file.name}]
            body = {"data": multipart({"payload_json": message}, "files[0]", file)}
        values = {"chat": outgoing.place.chat}
        sent = await self._api.call("POST", "channels/{chat}/messages", path_values=values, **body)
        return str(sent["id"])

    async def edit(self, message_id: str, outgoing: Outgoing) -> None:
        values = {"chat": outgoing.place.chat, "id": message_id}
        path = "channels/{chat}/messages/{id}"
        await self._api.call("PATCH", path, path_values=values, json=_message(outgoing.part))

    async def typing(self, place: Place) -> None:
        await self._api.call("POST", "channels/{chat}/typing", path_values={"chat": place.chat})

    async def download(self, file: File) -> bytes:
        return await self._api.fetch(file.source, _DOMAINS, signed_in=False)


def _forwarded(message: dict[str, Any]) -> list[dict[str, Any]]:
    return [snapshot["message"] for snapshot in message.get("message_snapshots") or ()]


def _text(message: dict[str, Any]) -> str:
    """What was written or forwarded. A link's target is in the text already, as Markdown."""
    texts = [message["content"]]
    texts += [f"[Sticker: {sticker['name']}]" for sticker in message.get("sticker_items", ())]
    if poll := message.get("poll"):
        answers = [f"- {answer['poll_media'].get('text')}" for answer in poll["answers"]]
        texts.append("\n".join([f"Poll: {poll['question'].get('text')}", *answers]))
    for forwarded in _forwarded(message):
        texts += [_text(forwarded), *_embeds(forwarded)]
    return "\n\n".join(texts).strip()


def _embeds(message: dict[str, Any]) -> Iterator[str]:
    """The cards in which other bots and webhooks say everything."""
    for embed in message.get("embeds", ()):
        fields = [f"{field['name']}: {field['value']}" for field in embed.get("fields", ())]
        lines = [embed.get("title"), embed.get("url"), embed.get("description"), *fields]
        yield "\n".join(filter(None, lines))


def _files(message: dict[str, Any]) -> Iterator[File]:
    for holder in (message, *_forwarded(message)):
        for file in holder.get("attachments", ()):
            yield File(file["filename"], file.get("content_type", ""), source=file["url"])


def _place(data: dict[str, Any]) -> Place:
    """A thread is a channel of its own here."""
    return Place(data["channel_id"], shared=bool(data.get("guild_id")))


def _message(part: Part) -> dict[str, Any]:
    buttons = [
        {
            "type": _BUTTON,
            "style": _SECONDARY if number else _PRIMARY,
            "label": button.label,
            "custom_id": button.value,
        }
        for number, button in enumerate(part.buttons)
    ]
    return {
        "content": part.text,
        "allowed_mentions": {"parse": []},
        "flags": _NO_EMBEDS,
        "components": [{"type": _ACTION_ROW, "components": buttons}] if buttons else [],
    }
