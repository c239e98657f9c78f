"""Agents on Telegram, Slack, Discord, WhatsApp, email and the terminal."""

from typing import TYPE_CHECKING

from retinue._support.lazy import lazy_names

if TYPE_CHECKING:
    from retinue.channels.cli.lines import JSONLines as JSONLines
    from retinue.channels.discord import Discord as Discord
    from retinue.channels.email.adapter import Email as Email
    from retinue.channels.gateway.gateway import Gateway as Gateway
    from retinue.channels.gateway.limits import ChannelLimits as ChannelLimits
    from retinue.channels.slack import Slack as Slack
    from retinue.channels.telegram import Telegram as Telegram
    from retinue.channels.whatsapp import WhatsApp as WhatsApp

# Imported on first use, so that `retinue chat` starts without any of them.
_MODULES = {
    "cli.lines": "JSONLines",
    "discord": "Discord",
    "email.adapter": "Email",
    "gateway.gateway": "Gateway",
    "gateway.limits": "ChannelLimits",
    "slack": "Slack",
    "telegram": "Telegram",
    "whatsapp": "WhatsApp",
}
__all__ = sorted(_MODULES.values())
__getattr__ = lazy_names(__name__, _MODULES)
