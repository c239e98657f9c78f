"""Who is calling, and what they may do."""

import hashlib
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from retinue import ConfigurationError, User
from retinue._support.extras import needs_extra
from retinue._support.private import keep_private
from retinue._support.runtime import call_hook_safely, in_thread
from retinue.core.net.guard import Authenticate
from retinue.core.text import exact_bytes
from retinue.server.errors import forbidden

logger = logging.getLogger("retinue")

Right = Literal["approve", "operate", "notify", "tools", "metrics", "admin"]

ADMIN = User("server-admin", ("admin",))
_MIN_SECRET_BYTES = 32
_YAML_NULLS = ("null", "Null", "NULL", "~")
_PUBLIC_KEY_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "ES256", "ES384", "ES512", "EdDSA")


def may(user: User, *rights: Right) -> bool:
    """Whether the user has any of these rights. A right is a role of that name."""
    return "admin" in user.roles or any(right in user.roles for right in rights)


def is_unlimited(user: User) -> bool:
    """The limits for each user bind a tenant's admin too, who shares the server with others."""
    return "admin" in user.roles and not user.tenant


def rights_of(user: User) -> list[Right]:
    """Every right that the user has."""
    return [right for right in get_args(Right) if may(user, right)]


def require(user: User, *rights: Right) -> None:
    """Refuse a user who has none of these rights."""
    if not may(user, *rights):
        raise forbidden(f"This needs the role {' or '.join(map(repr, rights))}.")


def any_of(ways: Sequence[Authenticate]) -> Authenticate:
    """Accept the tokens that any of these accepts."""

    async def authenticate(token: str) -> User | None:
        for way in ways:
            user: User | None = await call_hook_safely(way, token)
            if user:
                return user
        return None

    return authenticate


class _Account(Struct, forbid_unknown_fields=True):
    token: str = ""
    token_sha256: str = ""
    roles: tuple[str, ...] = ()
    tenant: str = ""
    id: str | None = None


class Users:
    """A token for each user: `{id: {"token": …, "roles": […]}}`, or a YAML file of that.

    `token_sha256`, in hexadecimal, can stand in for `token`. An entry may have a `tenant`, and an
    `id` in place of its name, so that two tenants can each have an `alice`.
    """

    def __init__(self, users: Mapping[str, Any] | str | os.PathLike[str]) -> None:
        self._by_hash: dict[str, User] = {}
        for name, account in _read_accounts(users).items():
            id = name if account.id is None else account.id
            if not id or id == ADMIN.id:
                raise ConfigurationError(f"A user cannot be called {id!r}.")
            if bool(account.token) == bool(account.token_sha256):
                raise ConfigurationError(f"Give the user {id!r} a token or a token_sha256.")
            hashed = account.token_sha256.lower() or _hashed(account.token)
            if hashed in self._by_hash:
                raise ConfigurationError(f"{self._by_hash[hashed]} and {id} have the same token.")
            self._by_hash[hashed] = User(id, account.roles, account.tenant)

    def __call__(self, token: str) -> User | None:
        return self._by_hash.get(_hashed(token))


def _hashed(token: str) -> str:
    return hashlib.sha256(exact_bytes(token)).hexdigest()


def _read_accounts(users: Mapping[str, Any] | str | os.PathLike[str]) -> dict[str, _Account]:
    import yaml

    class Loader(yaml.BaseLoader):
        """Every scalar stays text, so that the user 007 is not the user 7."""

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            mapping, seen = super().construct_mapping(node, deep), set()
            for key, value in node.value:
                where = f"`{key.value}` on line {key.start_mark.line + 1}"
                if key.value in seen:
                    raise yaml.YAMLError(f"{where} is given twice")
                # As text, it would be a token that anybody can guess.
                if value.value in _YAML_NULLS and not value.style:
                    raise yaml.YAMLError(f"{where} is null. Give it a value, or leave it out")
                seen.add(key.value)
            return mapping

    try:
        if not isinstance(users, Mapping):
            keep_private(users)
            with Path(users).open("rb") as file:
                users = yaml.load(file, Loader)
        return msgspec.convert(users, dict[str, _Account])
    except (OSError, yaml.YAMLError, msgspec.ValidationError) as error:
        raise ConfigurationError(f"Cannot read the users: {error}.") from None


class JWT:
    """Accepts signed tokens that have `sub` and `exp`.

    Args:
        key: A shared secret, a public key in PEM, or the URL of a JWKS.
        audience: What `aud` must hold. A public key needs one, since it signs for others too.
        issuer: What `iss` must be.
        roles_claim: The claim that has the roles, as a list or separated by spaces.
        tenant_claim: The claim that has the tenant, which every token must then have. By default
            it is `tenant`, and a token without that belongs to no tenant. "" reads no claim.
    """

    def __init__(
        self,
        key: str,
        *,
        audience: str | None = None,
        issuer: str | None = None,
        roles_claim: str = "roles",
        tenant_claim: str | None = None,
    ) -> None:
        with needs_extra("server"):
            import jwt

        is_url = key.startswith(("https://", "http://"))
        is_public = is_url or key.lstrip().startswith("-----BEGIN")
        if is_public and not audience:
            raise ConfigurationError("Give the audience that tokens for this server have.")
        if not is_public and len(exact_bytes(key)) < _MIN_SECRET_BYTES:
            raise ConfigurationError(f"A JWT secret needs at least {_MIN_SECRET_BYTES} bytes.")
        self._key = key
        self._key_set = jwt.PyJWKClient(key) if is_url else None
        self._algorithms = _PUBLIC_KEY_ALGORITHMS if is_public else ("HS256", "HS384", "HS512")
        self._audience = audience
        self._issuer = issuer
        self._roles_claim = roles_claim
        self._tenant_claim = tenant_claim

    async def __call__(self, token: str) -> User | None:
        import jwt

        try:
            key: Any = self._key
            if self._key_set is not None:
                key = await in_thread(self._key_set.get_signing_key_from_jwt, token)
            claims = jwt.decode(
                token,
                key,
                self._algorithms,
                audience=self._audience,
                issuer=self._issuer,
                options={"require": ["sub", "exp"]},
            )
            roles = claims.get(self._roles_claim, ())
            roles = roles.split() if isinstance(roles, str) else roles
            fields = {"id": claims["sub"], "roles": roles, "tenant": self._tenant_in(claims)}
            user = msgspec.convert(fields, User)
        except (jwt.PyJWTError, ValueError, TypeError, ConfigurationError) as error:
            unreachable = isinstance(error, jwt.PyJWKClientConnectionError)
            logger.log(logging.ERROR if unreachable else logging.DEBUG, "JWT refused: %s", error)
            return None
        return user if user.id not in ("", ADMIN.id) else None

    def _tenant_in(self, claims: dict[str, Any]) -> str:
        if self._tenant_claim == "" or (self._tenant_claim is None and "tenant" not in claims):
            return ""
        name = self._tenant_claim or "tenant"
        tenant = claims.get(name)
        if type(tenant) not in (str, int) or tenant == "":
            raise ValueError(f"The claim {name!r} does not name a tenant.")
        return str(tenant)
