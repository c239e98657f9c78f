"""How much the server takes from its clients."""

from collections import Counter
from collections.abc import Hashable

from msgspec import Struct, structs

from retinue import ConfigurationError, User
from retinue._support.resilience import require_positive
from retinue.server.auth import is_unlimited
from retinue.server.errors import too_many

_NEVER_ZERO = ("requests_per_second", "burst", "turns", "silence_seconds", "recheck_seconds")


class ServerLimits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The limits of one server process.

    The limits for each user apply to everybody except an admin who has no tenant.

    Attributes:
        body_bytes: The largest body of a request.
        frame_bytes: The largest WebSocket frame.
        upload_bytes: The largest document.
        requests_per_second: For each user, counting HTTP requests and WebSocket frames.
        burst: How many of those may come at once.
        reading_share: The share of the time that one user's reads may take, after a first second.
        unfinished_bytes: Request bodies that are still arriving. More are refused.
        unsent_bytes: Large frames that followers have not yet read. More wait until there is room.
        connections: Open WebSockets and event streams.
        subscriptions: Conversations that one WebSocket follows.
        turns: Turns that run or wait.
        uploads: Uploads that are being received or indexed.
        documents_per_user: How many documents one user may keep.
        replay_bytes: Events kept of one conversation, for clients that fall behind.
        idle_replay_bytes: Events kept of all the conversations that nobody uses.
        silence_seconds: The longest that a client may pause in sending a body, or in reading.
        drain_seconds: How long running turns get to finish when the server stops.
        recheck_seconds: How often the token of an open connection is checked again.
    """

    body_bytes: int = 16 * 2**20
    frame_bytes: int = 2**20
    upload_bytes: int = 50 * 2**20
    requests_per_second: float = 20
    burst: int = 200
    reading_share: float = 0.2
    unfinished_bytes: int = 512 * 2**20
    unfinished_bytes_per_user: int = 64 * 2**20
    unsent_bytes: int = 128 * 2**20
    unsent_bytes_per_user: int = 32 * 2**20
    connections: int = 10_000
    connections_per_user: int = 100
    subscriptions: int = 100
    turns: int = 10_000
    turns_per_user: int = 100
    turns_per_conversation: int = 100
    uploads: int = 32
    uploads_per_user: int = 8
    documents_per_user: int = 1_000
    replay_bytes: int = 4 * 2**20
    idle_replay_bytes: int = 16 * 2**20
    silence_seconds: float = 60
    drain_seconds: float = 25
    recheck_seconds: float = 60

    def __post_init__(self) -> None:
        limits = structs.asdict(self)
        require_positive(**{name: limits[name] for name in _NEVER_ZERO})
        for name, value in limits.items():
            if not value >= 0:
                raise ConfigurationError(f"{name} must be zero or more, and cannot be {value!r}.")
        if not 0 < self.reading_share <= 1:
            raise ConfigurationError("reading_share must be above zero, and at most 1.")


class Quota:
    """Counts what is open: in all, for each user and, optionally, for each conversation."""

    def __init__(self, what: str, total: int, per_user: int, per_conversation: int = 0) -> None:
        self.open = 0
        self._what = what
        self._total = total
        self._per_user = per_user
        self._per_conversation = per_conversation
        self._counts: Counter[Hashable] = Counter()

    def take(self, user: User, conversation: Hashable = None) -> None:
        """Open one more, or refuse."""
        if self.open >= self._total:
            raise too_many(f"The server is at its limit of {self._total:,} {self._what}.")
        if self._counts[user.key] >= self._per_user and not is_unlimited(user):
            raise too_many(f"A user may have {self._per_user:,} {self._what}.")
        if conversation and self._counts[conversation] >= self._per_conversation:
            raise too_many(f"A conversation may have {self._per_conversation:,} {self._what}.")
        self.open += 1
        self._counts[user.key] += 1
        self._counts[conversation] += 1

    def give_back(self, user: User, conversation: Hashable = None) -> None:
        """Close one."""
        self.open -= 1
        for holder in (user.key, conversation):
            self._counts[holder] -= 1
            if not self._counts[holder]:
                del self._counts[holder]
