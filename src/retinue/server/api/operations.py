"""What operators watch across conversations: statistics, schedules and background work."""

from datetime import date, timedelta
from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from retinue import Schedule
from retinue.core.stores import ConversationKey
from retinue.server.api.listings import covered
from retinue.server.api.routing import Call, Owner, PageSize, Routes
from retinue.server.statistics import KEPT_DAYS, Tally, tallies_by_day, today
from retinue.server.turns.address import Address

routes = Routes()

_MOST_SEARCHED = 2_000


class Period(Struct, frozen=True):
    days: Annotated[int, Meta(ge=1, le=KEPT_DAYS, description="Up to today, in UTC.")] = 14


class Page(Struct, frozen=True):
    owner: Owner | None = None
    limit: PageSize = 100


class Figures(Struct, frozen=True):
    """What some turns add up to. `cost` is in US dollars, and leaves out the `unpriced` turns."""

    turns: int
    failures: int
    tokens: int
    cost: float
    unpriced: int
    median_seconds: float | None
    p95_seconds: float | None

    @classmethod
    def of(cls, tally: Tally) -> "Figures":
        times = (tally.seconds_within(0.5), tally.seconds_within(0.95))
        return cls(tally.turns, tally.failures, tally.tokens, tally.cost, tally.unpriced, *times)


class AgentFigures(Struct, frozen=True):
    """One agent's figures for the whole period, and for each of its days."""

    agent: str
    total: Figures
    days: list[Figures]


class StatisticsBody(Struct, frozen=True):
    """The days of a period, and the figures of all agents together and of each."""

    days: list[date]
    total: Figures
    agents: list[AgentFigures]


class ScheduleRow(Struct, frozen=True):
    """A schedule, and the conversation that it wakes."""

    address: Address
    schedule: Schedule


class BackgroundRow(Struct, frozen=True):
    """A call that has run in the background since a Unix time, if that was recorded."""

    address: Address
    tool: str
    arguments: dict[str, Any]
    since: float | None


@routes("GET", "/v1/statistics", action="inspect")
async def read_statistics(call: Call, query: Period) -> StatisticsBody:
    """Give turns, failures, latency and cost by agent and day. Needs `operate`."""
    first = today() - timedelta(query.days - 1)
    days = [first + timedelta(number) for number in range(query.days)]
    agents, everything = [], Tally()
    for name, agent in call.hub.agents.items():
        found = await tallies_by_day(agent, call.tenant, first)
        total = sum(found.values(), Tally())
        everything += total
        daily = [Figures.of(found.get(day, Tally())) for day in days]
        agents.append(AgentFigures(name, Figures.of(total), daily))
    return StatisticsBody(days, Figures.of(everything), agents)


@routes("GET", "/v1/schedules", action="inspect")
async def list_all_schedules(call: Call, query: Page) -> list[ScheduleRow]:
    """List the schedules of all conversations, the next first. Needs `operate`."""
    rows = []
    for agent in call.hub.agents.values():
        for key, schedule in await agent.conversations.schedules(limit=_searched(call, query)):
            if address := await _inspected(call, key):
                shown = structs.replace(schedule, text=agent.view.text(schedule.text))
                rows.append(ScheduleRow(address, shown))
    return sorted(rows, key=lambda row: row.schedule.at)[: query.limit]


@routes("GET", "/v1/background", action="inspect")
async def list_background_calls(call: Call, query: Page) -> list[BackgroundRow]:
    """List the calls that run in the background, the oldest first. Needs `operate`."""
    rows = []
    for agent in call.hub.agents.values():
        for key, record in await agent.conversations.background(limit=_searched(call, query)):
            if address := await _inspected(call, key):
                arguments = agent.view.data(record.plain_arguments())
                since = record.started_at or None
                rows.append(BackgroundRow(address, record.call.name, arguments, since))
    return sorted(rows, key=lambda row: row.since or 0)[: query.limit]


def _searched(call: Call, query: Page) -> int:
    """The store cannot select by tenant here, and other tenants' work must not use up the limit."""
    return query.limit if call.tenant is None else _MOST_SEARCHED


async def _inspected(call: Call, key: ConversationKey) -> Address | None:
    """A conversation's address, if the request covers it and its caller may inspect it."""
    address, rights = Address.of(key), call.hub.rights
    place = covered(call, address, await rights.tenant_of(address))
    return place if place and await rights.allows(call.user, "inspect", address) else None
