"""Wikipedia and Wikidata."""

from typing import Annotated, Any, TypeAlias
from urllib.parse import quote

from pydantic import Field
from yarl import URL

from retinue import ToolError
from retinue.tools.services.api import Api, reads
from retinue.tools.support.records import dig, document, record, records, untagged
from retinue.tools.support.types import SearchLimit, Words

Language: TypeAlias = Annotated[str, Field(pattern=r"^[a-z][a-z-]{1,11}$")]

_IDS_AT_ONCE = 50
_MAX_PROPERTIES = 80
_MAX_VALUES = 8
# How much of "+1952-03-11T00:00:00Z" is known, by Wikidata's precision: a day, or a month.
_DATE_PARTS = {11: 3, 10: 2}


class _MediaWiki(Api):
    def __init__(self, base_url: str, contact: str) -> None:
        # Wikimedia asks each client to name itself and, ideally, whom to write to.
        super().__init__(base_url, headers={"User-Agent": f"RetinueBot/1.0 ({contact or 'agent'})"})

    async def _action(self, action: str, edition: str = "", /, **query: Any) -> Any:
        asked = {"action": action, "format": "json", "formatversion": 2, **query}
        answer = await self._get("w/api.php", asked, language=edition)
        if "error" in answer:
            raise ToolError(f"The wiki refused: {answer['error'].get('info')}")
        return answer


class Wikipedia(_MediaWiki):
    """Searches and reads Wikipedia, in any language."""

    def __init__(
        self, *, contact: str = "", base_url: str = "https://{language}.wikipedia.org"
    ) -> None:
        super().__init__(base_url, contact)

    @reads
    async def wikipedia_search(
        self, query: Words, limit: SearchLimit = 5, language: Language = "en"
    ) -> str:
        """Find the titles of Wikipedia articles."""
        answer = await self._action("query", language, list="search", srsearch=query, srlimit=limit)
        site = URL(self.service.base_url.replace("{language}", language)).with_user(None)
        return records(
            record(
                hit["title"],
                untagged(hit.get("snippet")),
                url=f"{site}/wiki/{quote(hit['title'].replace(' ', '_'))}",
            )
            for hit in answer["query"]["search"]
        )

    @reads
    async def wikipedia_read(
        self, title: Words, whole: bool = False, language: Language = "en"
    ) -> str:
        """Read the introduction of a Wikipedia article, or the whole of it."""
        answer = await self._action(
            "query",
            language,
            titles=title,
            prop="extracts|info",
            inprop="url",
            redirects=1,
            explaintext=1,
            exintro=None if whole else 1,
        )
        article = (dig(answer, "query.pages") or [{}])[0]
        if "extract" not in article:
            raise ToolError("There is no article with that title. Use wikipedia_search.")
        return document(record(article["title"], url=article.get("fullurl")), article["extract"])


class Wikidata(_MediaWiki):
    """Looks up structured facts in Wikidata."""

    def __init__(self, *, contact: str = "", base_url: str = "https://www.wikidata.org") -> None:
        super().__init__(base_url, contact)

    @reads
    async def wikidata_search(
        self, name: Words, limit: SearchLimit = 5, language: Language = "en"
    ) -> str:
        """Find the Wikidata id of a person, place or thing by its name."""
        answer = await self._action(
            "wbsearchentities", search=name, language=language, uselang=language, limit=limit
        )
        return records(
            record(f"{hit['id']} {hit.get('label', '')}", hit.get("description"))
            for hit in answer["search"]
        )

    @reads
    async def wikidata_facts(
        self, id: Annotated[str, Field(pattern=r"^[QP]\d+$")], language: Language = "en"
    ) -> str:
        """List what Wikidata states about an entity such as Q42: its best-ranked statements."""
        [entity] = (await self._entities([id], "labels|descriptions|claims", language)).values()
        if "missing" in entity:
            raise ToolError(f"There is no entity {id}.")
        claims = (entity.get("claims") or {}).items()
        stated = [(name, values) for name, found in claims if (values := _best_values(found))]
        shown = {name: values[:_MAX_VALUES] for name, values in stated[:_MAX_PROPERTIES]}
        mentioned = {_mentions(value) for values in shown.values() for value in values}
        labels = await self._labels(sorted({*shown, *mentioned} - {""}), language)
        lines = [
            f"{labels.get(name, name)}: {'; '.join(_value(value, labels) for value in shown[name])}"
            + (f" and {len(values) - _MAX_VALUES} more" if len(values) > _MAX_VALUES else "")
            for name, values in stated[:_MAX_PROPERTIES]
        ]
        label = dig(entity, f"labels.{language}.value") or ""
        heading = record(f"{id} {label}", dig(entity, f"descriptions.{language}.value") or "")
        return document(heading, "\n".join(lines), more=len(stated) > _MAX_PROPERTIES)

    async def _entities(self, ids: list[str], props: str, language: str) -> Any:
        answer = await self._action(
            "wbgetentities",
            ids="|".join(ids),
            props=props,
            languages=language,
            languagefallback=1,
        )
        return answer["entities"]

    async def _labels(self, ids: list[str], language: str) -> dict[str, str]:
        labels = {}
        for start in range(0, len(ids), _IDS_AT_ONCE):
            found = await self._entities(ids[start : start + _IDS_AT_ONCE], "labels", language)
            for name, entity in found.items():
                labels[name] = dig(entity, f"labels.{language}.value") or name
        return labels


def _best_values(statements: list[Any]) -> list[Any]:
    for rank in ("preferred", "normal"):
        snaks = [found["mainsnak"] for found in statements if found.get("rank") == rank]
        if snaks:
            facts = [snak for snak in snaks if snak.get("datatype") != "external-id"]
            return [snak["datavalue"]["value"] for snak in facts if "datavalue" in snak]
    return []


def _mentions(value: Any) -> str:
    name: str = dig(value, "id") or (dig(value, "unit") or "").rpartition("/")[2]
    return name if name[:1] in ("Q", "P") else ""


def _value(value: Any, labels: dict[str, str]) -> str:
    match value:
        case {"id": name}:
            return f"{labels.get(name, name)} ({name})"
        case {"amount": amount}:
            return f"{amount.lstrip('+')} {labels.get(_mentions(value), '')}".strip()
        case {"time": time, "precision": precision}:
            parts = time[1:].partition("T")[0].split("-")[: _DATE_PARTS.get(precision, 1)]
            era = " BCE" if time[0] == "-" else ""
            return ("about " if precision < 9 else "") + "-".join(parts) + era
        case {"latitude": latitude, "longitude": longitude}:
            return f"{latitude}, {longitude}"
        case {"text": text}:
            return str(text)
    return str(value)
