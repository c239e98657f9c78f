"""Feeds, and Hacker News."""

import io
import time
from collections.abc import Collection
from typing import Any, Literal

from retinue import ToolError, tool
from retinue._support.runtime import in_thread, run_all
from retinue.core.net.fetch import Fetcher
from retinue.core.net.service import Response
from retinue.tools.services.api import Api, reads
from retinue.tools.support.records import document, excerpt, moment, record, records, untagged
from retinue.tools.support.toolkit import require
from retinue.tools.support.types import Limit, SearchLimit, Words
from retinue.tools.web.pages import fetch_ok, fetcher_for

_DISCUSSION = "https://news.ycombinator.com/item?id={}"


class Feeds:
    """Reads RSS and Atom feeds from public addresses, and from those in `allow`."""

    def __init__(self, *, allow: Collection[str] = (), fetcher: Fetcher | None = None) -> None:
        require("web", "feedparser")
        self._fetcher = fetcher_for(allow, fetcher)

    @tool(effect="read", untrusted=True, fetches="url", echoes=False)
    async def read_feed(self, url: str, limit: Limit = 15) -> str:
        """List the newest entries of an RSS or Atom feed."""
        return await in_thread(_feed, await fetch_ok(self._fetcher, url), limit)


def _feed(response: Response, limit: int) -> str:
    import feedparser

    headers = {
        "content-location": response.url,
        "content-type": response.headers.get("content-type", ""),
    }
    # As a stream, since feedparser would take bytes for the name of a file.
    feed = feedparser.parse(io.BytesIO(response.body), response_headers=headers)
    if not feed.get("version"):
        links = feed.feed.get("links", ())
        offered = [link.get("href") for link in links if link.get("type", "").endswith("+xml")]
        raise ToolError(record("That is not an RSS or Atom feed.", it_links_to=offered))
    shown = [
        record(
            untagged(entry.get("title")),
            excerpt(untagged(entry.get("summary"))),
            url=entry.get("link"),
            published=_published(entry),
        )
        for entry in sorted(feed.entries, key=_published, reverse=True)[:limit]
    ]
    return records(shown, len(feed.entries) > limit, "The feed is empty.")


def _published(entry: Any) -> str:
    when = entry.get("published_parsed") or dict(entry).get("updated_parsed")
    return time.strftime("%Y-%m-%d %H:%M UTC", when) if when else ""


class HackerNews(Api):
    """Reads and searches Hacker News."""

    def __init__(
        self,
        *,
        base_url: str = "https://hacker-news.firebaseio.com/v0",
        search_url: str = "https://hn.algolia.com/api/v1",
    ) -> None:
        super().__init__(base_url)
        self._index = Api(search_url)

    @reads
    async def hackernews_stories(
        self, kind: Literal["top", "new", "ask", "show", "job"] = "top", limit: SearchLimit = 10
    ) -> str:
        """List the current stories on Hacker News."""
        ids = await self._get("{kind}stories.json", kind=kind)
        return records(map(_item, await self._items(ids[:limit])))

    @reads
    async def hackernews_discussion(self, id: int, limit: SearchLimit = 10) -> str:
        """Read a story and its top comments. Give a comment's id to read the replies to it."""
        found = await self._items([id])
        if not found:
            raise ToolError(f"There is no item {id}.")
        replies = found[0].get("kids", [])
        shown = map(_item, found + await self._items(replies[:limit]))
        return document(*shown, more=len(replies) > limit)

    @reads
    async def hackernews_search(
        self, query: Words, limit: SearchLimit = 10, newest: bool = False
    ) -> str:
        """Search past stories, the most relevant or the newest first."""
        asked = {"query": query, "tags": "story", "hitsPerPage": limit}
        answer = await self._index._get("search_by_date" if newest else "search", asked)
        return records(
            record(
                hit.get("title"),
                id=hit["objectID"],
                url=hit.get("url") or _DISCUSSION.format(hit["objectID"]),
                points=hit.get("points"),
                comments=hit.get("num_comments"),
                posted=moment(hit.get("created_at_i")),
            )
            for hit in answer["hits"]
        )

    async def _items(self, ids: list[int]) -> list[Any]:
        found = await run_all(self._get("item/{id}.json", id=id) for id in ids)
        return [item for item in found if item and not (item.get("deleted") or item.get("dead"))]


def _item(item: dict[str, Any]) -> str:
    return record(
        item.get("title") or f"Comment by {item.get('by')}",
        untagged(item.get("text")),
        id=item["id"],
        url=item.get("url"),
        points=item.get("score"),
        replies=item.get("descendants") or len(item.get("kids", ())),
        posted=moment(item.get("time")),
    )
