"""The `whatsapp` channel: the Cloud API, with its signed webhook."""

import asyncio
import json
from collections.abc import Iterator
from typing import Any

from msgspec import structs

from retinue import OutcomeUnknown
from retinue.channels import markup
from retinue.channels.platform import (
    API,
    BAD_SIGNATURE,
    REPLIES_TO,
    multipart,
    same_secret,
    set_aside_if_unreadable,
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
from retinue.core.text import json_text

LIMIT = 4_096
LIMIT_WITH_BUTTONS = 1_024
_DOMAINS = (".fbsbx.com", ".facebook.com", ".whatsapp.net")
_PRODUCT = {"messaging_product": "whatsapp"}
_MEDIA = ("image", "document", "audio", "video", "sticker")
_KINDS = {
    "image/jpeg": "image",
    "image/png": "image",
    **{f"audio/{kind}": "audio" for kind in ("aac", "amr", "mp4", "mpeg", "ogg")},
    "video/3gpp": "video",
    "video/mp4": "video",
}
# Codes of throttling and downtime, whatever the status. 131056 is about one recipient.
_DELAYS = {2: 0, 4: 0, 80007: 0, 130429: 0, 131016: 0, 131056: 6, 131057: 0}

FORMATTING = markup.Dialect(markup.without_fences, markup.without_fences, markup.CHAT_MARKS)


class WhatsApp:
    """A WhatsApp Business number.

    Args:
        token: The default is `WHATSAPP_TOKEN`.
        phone_number_id: Or `WHATSAPP_PHONE_NUMBER_ID`.
        app_secret: Signs the webhooks. Or `WHATSAPP_APP_SECRET`.
        verify_token: What Meta sends when the webhook is set up. Or `WHATSAPP_VERIFY_TOKEN`.
        base_url: Another Graph API, or another version. Or `WHATSAPP_BASE_URL`.
    """

    traits = Traits(typing_seconds=20)
    # A reply names only the id of the message that it replies to.
    replies_by_id = True

    def __init__(
        self,
        token: str | None = None,
        *,
        phone_number_id: str | None = None,
        app_secret: str | None = None,
        verify_token: str | None = None,
        base_url: str | None = None,
        name: str = "whatsapp",
    ) -> None:
        self.name = name
        self._api = API(
            setting(base_url, "WHATSAPP_BASE_URL", "https://graph.facebook.com/v24.0"),
            f"Bearer {setting(token, 'WHATSAPP_TOKEN')}",
            lambda body: _DELAYS.get(body["error"]["code"]),
        )
        self._number = setting(phone_number_id, "WHATSAPP_PHONE_NUMBER_ID")
        self._secret = setting(app_secret, "WHATSAPP_APP_SECRET")
        self._verify_token = setting(verify_token, "WHATSAPP_VERIFY_TOKEN", "")

    async def listen(self, inbox: Inbox) -> None:
        await asyncio.Future()

    async def webhook(self, request: WebhookRequest, inbox: Inbox) -> WebhookResponse:
        if request.method == "GET":
            if not same_secret(request.query.get("hub.verify_token", ""), self._verify_token):
                return WebhookResponse(403, "The verify token is wrong.")
            return WebhookResponse(text=request.query.get("hub.challenge", ""))
        expected = f"sha256={sign(self._secret, request.body)}"
        if not same_secret(request.headers.get("x-hub-signature-256", ""), expected):
            return BAD_SIGNATURE
        batch: list[Any] = []
        failures: list[Any] = []
        async with set_aside_if_unreadable(inbox, request.body):
            for entry in json.loads(request.body)["entry"]:
                for change in entry["changes"]:
                    value = change["value"]
                    if value.get("metadata", {}).get("phone_number_id") == self._number:
                        batch.extend(value.get("messages", ()))
                        statuses = value.get("statuses", ())
                        failures.extend(s for s in statuses if s["status"] == "failed")
        for message in batch:
            await take(inbox, message, _parse)
        for status in failures:
            # A send is accepted first and refused afterwards, as when the 24 hours are over.
            reason = f"WhatsApp did not deliver a message: {json_text(status.get('errors'))}"
            person = str(status.get("recipient_id") or status.get("recipient_user_id"))
            about = Incoming("", person, Place(person))
            await inbox.set_aside(json_text(status), reason, about)
        return WebhookResponse()

    def render(
        self, markdown: str, buttons: tuple[Button, ...], files: tuple[File, ...]
    ) -> list[Part]:
        limit = LIMIT_WITH_BUTTONS if buttons else LIMIT
        return markup.render(markdown, FORMATTING, limit, buttons, files)

    async def send(self, outgoing: Outgoing) -> str:
        part = outgoing.part
        content: dict[str, Any]
        if part.files:
            kind, content = await self._upload(part.files[0])
        elif part.buttons:
            buttons = [
                {"type": "reply", "reply": {"id": button.value, "title": button.label}}
                for button in part.buttons
            ]
            kind = "interactive"
            content = {
                "type": "button",
                "body": {"text": part.text},
                "action": {"buttons": buttons},
            }
        else:
            kind, content = "text", {"body": part.text, "preview_url": False}
        chat = outgoing.place.chat
        # Someone who hides their number has an id such as US.1349, which goes in another field.
        to = {"recipient" if chat[:1].isalpha() else "to": chat}
        sent = await self._post({**to, "type": kind, kind: content})
        return str(sent["messages"][0]["id"])

    async def typing(self, place: Place) -> None:
        read = {"status": "read", "message_id": place.details["message"]}
        await self._post({**read, "typing_indicator": {"type": "text"}})

    async def download(self, file: File) -> bytes:
        media = await self._api.call("GET", "{id}", path_values={"id": file.source})
        return await self._api.fetch(media["url"], _DOMAINS)

    async def _upload(self, file: File) -> tuple[str, dict[str, Any]]:
        if file.media_type.startswith("text/") or file.media_type.endswith(("/json", "/xml")):
            # It is the only type of text that is taken.
            file = structs.replace(file, media_type="text/plain")
        form = multipart({**_PRODUCT, "type": file.media_type}, "file", file)
        try:
            media = await self._api.call("POST", f"{self._number}/media", data=form)
        except OutcomeUnknown as error:
            # Nobody sees an upload until a message names it.
            raise TryLater(str(error)) from None
        kind = _KINDS.get(file.media_type, "document")
        return kind, {"id": media["id"], **({"filename": file.name} if kind == "document" else {})}

    async def _post(self, fields: dict[str, Any]) -> Any:
        return await self._api.call("POST", f"{self._number}/messages", json=_PRODUCT | fields)


def _parse(message: dict[str, Any]) -> Iterator[Incoming]:
    kind = message["type"]
    if kind in ("reaction", "revoke", "system") or "group_id" in message:
        return
    content, context = message.get(kind, {}), message.get("context", {})
    files: tuple[File, ...] = ()
    clicked = ""
    if kind == "text":
        text = content["body"]
    elif kind == "interactive":
        text, clicked = content[content["type"]]["id"], context["id"]
    elif kind == "button":
        text = content["text"]
    elif kind == "location":
        known = (content.get(key) for key in ("latitude", "longitude", "name", "address"))
        text = f"Location: {', '.join(str(value) for value in known if value is not None)}"
    elif kind in ("contacts", "order"):
        text = f"{kind.title()}: {json_text(content)}"
    elif kind in _MEDIA:
        text = content.get("caption", "")
        files = (File(content.get("filename", kind), content["mime_type"], source=content["id"]),)
    else:
        raise ValueError(f"Messages of the type {kind!r} are not read.")
    is_forwarded = context.get("forwarded") or context.get("frequently_forwarded")
    sender = message.get("from") or message["from_user_id"]
    details = {"message": message["id"]}
    quote = None if clicked else _quote(message)
    if quote is not None and not quote.text and "id" in context:
        details[REPLIES_TO] = context["id"]
    yield Incoming(
        message["id"],
        sender,
        Place(sender, details=details),
        text,
        files,
        clicked,
        untrusted="a forwarded message" if is_forwarded else "",
        replied_to=quote,
    )


def _quote(message: dict[str, Any]) -> Quote | None:
    """The message, the product or the advertisement that a message replies to."""
    context = message.get("context", {})
    if advert := message.get("referral"):
        parts = (advert.get(key) for key in ("headline", "body", "source_url"))
        return Quote("\n".join(filter(None, parts)))
    if product := context.get("referred_product"):
        return Quote(f"Product: {json_text(product)}")
    return Quote() if "id" in context else None
