"""The gateway's limits."""

from msgspec import Struct

from retinue._support.resilience import require_positive

DAY = 86_400
# No platform delivers a message again after this long.
REMEMBERED_SECONDS = 8 * DAY


class ChannelLimits(Struct, frozen=True, forbid_unknown_fields=True):
    """What a gateway allows.

    Attributes:
        per_minute: Messages from one sender.
        turns: Turns that run at once. Other messages wait.
        characters: In one incoming message.
        files: Attached to one incoming message.
        retry_seconds: For how long a platform that takes no messages is tried.
        drain_seconds: How long running turns get when the gateway stops.
    """

    per_minute: int = 30
    turns: int = 200
    characters: int = 200_000
    files: int = 20
    retry_seconds: float = DAY
    drain_seconds: float = 20

    def __post_init__(self) -> None:
        require_positive(per_minute=self.per_minute, characters=self.characters)
