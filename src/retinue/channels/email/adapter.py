"""`Email`: IMAP in, SMTP out."""

import asyncio
import logging
import ssl
import time
from email import policy
from email.message import EmailMessage
from email.utils import formatdate, parseaddr

from retinue import ConfigurationError, ToolError
from retinue._support.mail_servers import NotSent, Server, submit
from retinue._support.runtime import in_thread
from retinue.channels import markup
from retinue.channels.email.folder import WatchedMailbox
from retinue.channels.email.quoting import fingerprint
from retinue.channels.email.reading import THREAD_LENGTH, read_mail
from retinue.channels.markdown import parser
from retinue.channels.platform import set_aside_if_unreadable, setting
from retinue.core.channels import Button, File, Inbox, Incoming, Outgoing, Part, Traits, TryLater
from retinue.core.text import digest, shorten

logger = logging.getLogger("retinue.channels")

MAX_MAIL_BYTES = 40 * 2**20
# Some programs mangle a Message-ID that does not fit on one line.
_ID_LENGTH = 19
_POLL_SECONDS = 15
_HOUR = 3_600
# Python would fold a long Message-ID as if it were prose, and no program would find its thread.
_POLICY = policy.SMTP.clone(cte_type="7bit", refold_source="none")


class Email:
    """A mailbox.

    Args:
        address: Its own, with or without a name. The default is `EMAIL_ADDRESS`.
        imap_url: As `imaps://user@host/folder`. Or `EMAIL_IMAP_URL`.
        smtp_url: As `smtps://user@host`, or `smtp://` for STARTTLS. Or `EMAIL_SMTP_URL`.
        password: For both, unless a URL has one. Or `EMAIL_PASSWORD`.
        receiver: The name with which your mail server starts its Authentication-Results header.
            Without it, no sender is verified. Or `EMAIL_RECEIVER`.
        per_hour: How many mails from one sender are answered.
        tls: Replaces the system's certificates.
    """

    traits = Traits(live=False)

    def __init__(
        self,
        address: str | None = None,
        *,
        imap_url: str | None = None,
        smtp_url: str | None = None,
        password: str | None = None,
        receiver: str | None = None,
        per_hour: int = 20,
        tls: ssl.SSLContext | None = None,
        name: str = "email",
    ) -> None:
        self.name = name
        self._from = setting(address, "EMAIL_ADDRESS")
        self._address = parseaddr(self._from)[1]
        if "@" not in self._address:
            raise ConfigurationError(f"{self._from!r} is not an email address.")
        login = (self._address, setting(password, "EMAIL_PASSWORD", ""), tls)
        self._imap = Server.parse(setting(imap_url, "EMAIL_IMAP_URL"), "imap", *login)
        self._smtp = Server.parse(setting(smtp_url, "EMAIL_SMTP_URL"), "smtp", *login)
        self._receiver = setting(receiver, "EMAIL_RECEIVER", "")
        self._per_hour = per_hour

    async def listen(self, inbox: Inbox) -> None:
        if not self._receiver:
            logger.warning("EMAIL_RECEIVER is not set, so no sender of mail can be verified.")
        mailbox = await in_thread(WatchedMailbox, self._imap)
        key = f"cursor/{digest(self._imap.host, self._imap.user, self._imap.folder)}"
        try:
            record = await inbox.records.get(key)
            cursor = record.value if record else None
            while True:
                validity, uids, highest = await in_thread(mailbox.look, self._imap.folder, cursor)
                for uid in uids:
                    await self._take(mailbox, uid, inbox)
                if cursor != [validity, highest]:
                    cursor = [validity, highest]
                    await inbox.records.put(key, cursor)
                elif not await in_thread(mailbox.wait):
                    await asyncio.sleep(_POLL_SECONDS)
        finally:
            mailbox.close()

    async def _take(self, mailbox: WatchedMailbox, uid: int, inbox: Inbox) -> None:
        """What is not taken stays in the folder, unread."""
        try:
            data = await in_thread(mailbox.fetch, uid, MAX_MAIL_BYTES)
        except ToolError as error:
            await inbox.set_aside(f"UID {uid}", str(error))
            return
        if data is None:
            return
        messages = []
        async with set_aside_if_unreadable(inbox, data):
            messages = await in_thread(list, read_mail(data, self._address, self._receiver))
        for message in messages:
            if await self._within_cap(message, inbox):
                await inbox.accept(message)
                await in_thread(mailbox.mark_read, uid)
            else:
                reason = f"{message.sender} has sent {self._per_hour} mails within an hour."
                await inbox.set_aside(f"UID {uid}\n{message.text}", reason, about=message)

    async def _within_cap(self, message: Incoming, inbox: Inbox) -> bool:
        """Ends a loop with a responder that does not say what it is.

        Mails are counted by id, since one is read again after every failure to take it. A plain
        rate limiter would count each attempt, and then set a first mail aside.
        """

        def count(earlier: dict[str, float] | None) -> dict[str, float]:
            now = time.time()
            recent = {id: at for id, at in (earlier or {}).items() if at > now - _HOUR}
            return {message.id: now, **recent} if len(recent) < self._per_hour else recent

        key = f"recent/{digest(message.sender, message.verified)}"
        return message.id in await inbox.records.update(key, count, ttl=_HOUR)

    def render(
        self, markdown: str, buttons: tuple[Button, ...], files: tuple[File, ...]
    ) -> list[Part]:
        if buttons:
            choices = "\n".join(f"- {button.label}: `{button.value}`" for button in buttons)
            markdown += f"\n\nTo decide, start your reply with one of these:\n\n{choices}"
        # An image would be fetched as the mail is opened, from wherever a model said.
        html = parser(images=False).render(markdown)
        return [Part(html, markup.PLAIN.write(markup.parse(markdown)), files=files)]

    async def send(self, outgoing: Outgoing) -> str:
        mail = await in_thread(self._compose, outgoing)
        try:
            await in_thread(submit, self._smtp, mail, self._address, [outgoing.place.chat])
        except NotSent as error:
            if error.temporary:
                raise TryLater(str(error)) from None
            raise
        return str(mail["Message-ID"])

    def _compose(self, outgoing: Outgoing) -> EmailMessage:
        place, part = outgoing.place, outgoing.part
        mail = EmailMessage(_POLICY)
        mail["From"], mail["To"], mail["Date"] = self._from, place.chat, formatdate(usegmt=True)
        thread = place.thread or outgoing.id[:THREAD_LENGTH]
        domain = self._address.rpartition("@")[2].encode("idna").decode()
        # A reply names this id, which so tells whether its quotation is still what was sent.
        id = f"retinue.{thread}.{outgoing.id[:_ID_LENGTH]}.{fingerprint(part.plain)}"
        mail.set_raw("Message-ID", f"<{id}@{domain}>")
        subject = place.details.get("subject")
        if subject is None:
            mail["Subject"] = shorten(" ".join(part.plain.partition("\n")[0].split()), 100)
        else:
            mail["Subject"] = subject if subject.lower().startswith("re:") else f"Re: {subject}"
        if references := place.details.get("references", "").split():
            mail.set_raw("In-Reply-To", references[-1])
            mail.set_raw("References", "\r\n ".join(references))
        mail["Auto-Submitted"] = "auto-generated" if subject is None else "auto-replied"
        mail["X-Auto-Response-Suppress"] = "All"
        mail.set_content(part.plain)
        mail.add_alternative(part.text, subtype="html")
        for file in part.files:
            main, _, sub = file.media_type.partition("/")
            name = " ".join(file.name.split())
            mail.add_attachment(file.data, maintype=main, subtype=sub, filename=name)
        return mail
