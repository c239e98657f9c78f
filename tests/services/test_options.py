"""Options that could have no effect are refused. Nothing here makes a request."""

import pytest

from retinue import ConfigurationError
from retinue.core.net.fetch import Fetcher
from retinue.tools import HTTP, Browser, Feeds, Fetch, OpenAPI


@pytest.mark.parametrize("toolkit", [Fetch, HTTP, Browser, Feeds])
def test_allow_beside_a_fetcher(toolkit):
    with pytest.raises(ConfigurationError, match=r"Fetcher\(allow="):
        toolkit(allow=["127.0.0.1"], fetcher=Fetcher())


@pytest.mark.parametrize("option", ["timeout", "sessions"])
def test_a_browser_without_a_limit(option):
    with pytest.raises(ConfigurationError, match=f"{option} must be above zero"):
        Browser(**{option: 0})


def test_headers_for_a_path_would_go_to_the_whole_origin():
    HTTP(headers={"http://127.0.0.1/": {"X-Key": "k"}})
    with pytest.raises(ConfigurationError, match="without a path"):
        HTTP(headers={"http://127.0.0.1/team-a": {"X-Key": "k"}})


def test_servers_cannot_move_the_main_server():
    live, staging = "http://127.0.0.1/live", "http://127.0.0.1/staging"
    spec = {"openapi": "3.1.0", "servers": [{"url": live}], "paths": {"/orders": {"post": {}}}}
    with pytest.raises(ConfigurationError, match="base_url"):
        OpenAPI(spec, servers={live: staging})
