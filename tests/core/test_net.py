import random
import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from retinue import MissingExtra, ToolError, User
from retinue._support.extras import needs_extra
from retinue._support.sse import EventParser
from retinue.core.net.fetch import Blocked, Fetcher, is_public
from retinue.core.net.guard import USER, Guard, single_token


@pytest.mark.parametrize("seed", range(30))
def test_events_do_not_depend_on_line_ends_or_chunks(seed):
    rng = random.Random(seed)
    texts = ["a", "é\u2028名", "x" * 300, "two\nlines", " padded", ": no comment"]
    events = [(rng.choice([b"", b"ping"]), rng.choice(texts).encode()) for _ in range(20)]
    lines = []
    for name, data in events:
        lines += [b": keep-alive", b""][: rng.randrange(3)]
        lines += [b"event: " + name] * bool(name)
        lines += [b"data: " + line for line in data.split(b"\n")] + [b""] * rng.randint(1, 3)
    stream = rng.choice([b"\n", b"\r\n", b"\r"]).join(lines)
    parser, parsed = EventParser(), []
    while stream:
        size = rng.choice([1, 2, 7, 500])
        parsed += parser.feed(stream[:size])
        stream = stream[size:]
    assert parsed + parser.finish() == events


def test_which_addresses_are_public():
    private = ["127.0.0.1", "10.1.2.3", "169.254.0.1", "100.64.0.1", "0.0.0.0", "224.0.0.1", "::1"]
    private += ["::ffff:127.0.0.1", "64:ff9b::a00:1", "2002:7f00:1::", "fe80::1%eth0", "fd00::1"]
    assert not any(map(is_public, private))
    assert all(map(is_public, ["8.8.8.8", "2606:4700::1", "64:ff9b::808:808"]))


async def test_the_fetcher_pins_its_address_and_checks_redirects():
    reached = []

    async def handle(request):
        reached.append(request.path)
        if request.path == "/away":
            raise web.HTTPFound(f"http://inner.test:{request.url.port}/secret")
        return web.Response(text="x" * 100)

    async def resolver(host):
        return ["127.0.0.1"]

    app = web.Application()
    app.router.add_get("/{name}", handle)
    async with Server(app) as server:
        site = f"http://site.test:{server.port}"
        fetcher = Fetcher(allow=["site.test"], resolver=resolver)
        assert (await fetcher.fetch(f"{site}/page")).text == "x" * 100
        for url in (f"{site}/away", str(server.make_url("/direct")), "file:///tmp/nothing"):
            with pytest.raises(Blocked):
                await fetcher.fetch(url)
        assert reached == ["/page", "/away"]
        with pytest.raises(ToolError, match="more than 10 bytes"):
            await Fetcher(allow=["127.0.0.0/8"], resolver=resolver, max_bytes=10).fetch(
                f"{site}/page"
            )


@pytest.mark.parametrize(
    ("headers", "outcome"),
    [
        ({}, User("owner")),
        ({"host": "[::1]:80", "origin": "http://[::1]:80"}, User("owner")),
        ({"authorization": ""}, 401),
        ({"authorization": "Bearer wröng"}, 401),
        ({"host": "rebound.test"}, 421),
        ({"origin": "http://localhost:81"}, 403),
        ({"origin": "null"}, 403),
    ],
)
async def test_the_guard(headers, outcome):
    outcomes = []

    async def app(scope, receive, send):
        outcomes.append(scope[USER])

    async def send(message):
        outcomes.append(message.get("status"))

    headers = {"host": "localhost:80", "authorization": "Bearer right"} | headers
    scope = {"type": "http", "headers": [(k.encode(), v.encode()) for k, v in headers.items()]}
    await Guard(app, single_token("right", User("owner")))(scope, None, send)
    assert outcomes[0] == outcome


def test_tests_cannot_leave_the_machine():
    with pytest.raises(PermissionError, match="only loopback"):
        socket.getaddrinfo("elsewhere.invalid", 80, flags=socket.AI_NUMERICHOST)


def test_a_missing_package_names_its_extra():
    with pytest.raises(MissingExtra, match=r"\.\[rag\]"), needs_extra("rag"):
        import no_such_package  # noqa: F401


async def test_the_guard_takes_one_host_name_whole():
    sent = []

    async def send(message):
        sent.append(message.get("status"))

    guard = Guard(None, single_token("right", User("owner")), hosts="shop.test")
    for host in (b"shop.test", b"s"):
        await guard({"type": "http", "headers": [(b"host", host)]}, None, send)
    assert list(filter(None, sent)) == [401, 421]
