import hashlib
import time

import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from retinue import ConfigurationError, User
from retinue.server import JWT, Server, Users
from tests.server import shop

SECRET = "s" * 32


def signed(key=SECRET, algorithm="HS256", **changes):
    claims = {"sub": "ann", "exp": time.time() + 600, "aud": "shop", **changes}
    present = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(present, key, algorithm, headers={"kid": "one"})


async def test_jwt_with_a_secret():
    check = JWT(SECRET, audience="shop")
    assert await check(signed(roles=["approve"])) == User("ann", ("approve",))
    assert await check(signed(roles="approve tools")) == User("ann", ("approve", "tools"))
    for token in (
        "junk",
        signed("t" * 32),
        signed(None, "none"),
        signed(exp=time.time() - 5),
        signed(exp=None),
        signed(sub=None),
        signed(sub=""),
        signed(sub="server-admin"),
        signed(aud="other"),
        signed(roles={"admin": False}),
    ):
        assert await check(token) is None


async def test_jwt_with_a_public_key_or_a_key_set():
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
    jwk = {**jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True), "kid": "one"}

    async def key_set(request):
        return web.json_response({"keys": [jwk]})

    app = web.Application()
    app.router.add_get("/", key_set)
    async with TestServer(app) as provider:
        for source in (pem, str(provider.make_url("/"))):
            check = JWT(source, audience="shop")
            assert await check(signed(key, "ES256")) == User("ann")
            assert await check(signed()) is None
            assert await check(signed(ec.generate_private_key(ec.SECP256R1()), "ES256")) is None


def test_users_from_a_file(tmp_path):
    hashed = hashlib.sha256(b"second").hexdigest()
    file = tmp_path / "users.yaml"
    file.write_text(f"007: {{token: 0123, roles: [approve]}}\nno: {{token_sha256: {hashed}}}")
    users = Users(file)
    assert (users("0123"), users("second")) == (User("007", ("approve",)), User("no"))
    assert users(hashed) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ann: {token: one, tenant: acme}\nann: {token: two, tenant: globex}", "twice"),
        ("ann: {token: null}", "is null"),
        ("ann: {token: ~, roles: [admin]}", "is null"),
    ],
)
def test_a_users_file_is_not_misread(tmp_path, text, message):
    file = tmp_path / "users.yaml"
    file.write_text(text)
    with pytest.raises(ConfigurationError, match=message):
        Users(file)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Users({"a": {}}), "a token"),
        (lambda: Users({"a": {"token": "t"}, "b": {"token": "t"}}), "same token"),
        (lambda: Users({"a": {"token": "t", "role": "admin"}}), "role"),
        (lambda: Users("absent.yaml"), "Cannot read"),
        (lambda: JWT("short"), "32 bytes"),
        (lambda: JWT("https://login.test/keys"), "audience"),
        (lambda: Server([shop.make(), shop.make()], store="memory://"), "Two agents"),
    ],
)
def test_wrong_settings_are_named(build, message):
    with pytest.raises(ConfigurationError, match=message):
        build()
