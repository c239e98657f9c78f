"""Who is talking to an agent."""

from collections.abc import Collection
from numbers import Integral
from uuid import UUID

from msgspec import structs

from retinue.core.data.returnable import Returnable
from retinue.errors import ConfigurationError

AGENT_ROLE = "agent"
"""The role of a caller that is itself a model, so that its words are not a person's."""

_SEPARATOR = "\x1f"


class User(Returnable, frozen=True, omit_defaults=True):
    """The caller of a turn, as your application has authenticated them.

    Attributes:
        id: Your own id for the person. A number or a UUID becomes its text.
        roles: The names of their rights, for policies and approval rules to check. They have
            nothing to do with an agent's `@role`s.
        tenant: The customer or organisation that they belong to. A conversation belongs to the
            tenant of its first user, and takes no message or decision from a user of another.
    """

    id: str
    roles: Collection[str] = ()
    tenant: str = ""

    def __post_init__(self) -> None:
        if isinstance(self.roles, str):
            # Otherwise "admin" would be found in "not-admin".
            raise ConfigurationError(f"`roles` takes a list: roles=[{self.roles!r}].")
        structs.force_setattr(self, "roles", tuple(self.roles))
        if self.roles and not all(isinstance(role, str) for role in self.roles):
            raise ConfigurationError(f"A user's roles are names, and cannot be {self.roles!r}.")
        if self.id is not None:
            structs.force_setattr(self, "id", id_text(self.id))
        is_text = isinstance(self.id, str) and isinstance(self.tenant, str)
        if not is_text or _SEPARATOR in f"{self.tenant}{self.id}":
            raise ConfigurationError("A user's id and tenant are plain text.")

    @property
    def key(self) -> str:
        """A string that identifies the user across tenants, since two may use the same id."""
        return f"{self.tenant}{_SEPARATOR}{self.id}" if self.tenant else self.id

    def __str__(self) -> str:
        return self.id


def id_text(id: object) -> str:
    """An application's id as it is stored. Databases give numbers and UUIDs, and None for none."""
    if isinstance(id, str):
        return id
    if id is None:
        return ""
    if not isinstance(id, Integral | UUID):
        # Two different objects, such as the accounts of namesakes, may print alike.
        raise ConfigurationError(f"An id is text, a number or a UUID, not a {type(id).__name__}.")
    return str(id)


def optional_id(id: object) -> str | None:
    """`id_text`, where None means something other than an empty id."""
    return None if id is None else id_text(id)


def as_user(user: "User | str | None") -> User | None:
    """Accept a bare id wherever a `User` is wanted."""
    return user if user is None or isinstance(user, User) else User(user)
