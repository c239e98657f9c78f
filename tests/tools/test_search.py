import pytest

from retinue import Agent, Tool, tool
from retinue.core.memory import SharedWords
from retinue.rag import HybridRanker
from retinue.testing import ScriptedModel, call
from retinue.tools import ToolSearch
from retinue.tools.catalogue import entries, tools_of
from retinue.tools.search import rank
from tests.rag.support import WordEmbedder


def offered(request):
    return [each.name for each in request.tools]


async def test_a_found_tool_is_offered_in_that_conversation_alone(folder):
    model = ScriptedModel(
        call("search_tools", query="evaluate arithmetic"),
        call("calculate", expression="6*7"),
        then=lambda request: request.messages[-1].text,
    )
    agent = Agent(model, tools=[ToolSearch(["calculator", "files", "dates"])])
    assert (await agent.conversation().chat("Six sevens?")).text == "42"
    await agent.conversation().chat("Hello")
    assert [offered(request) for request in model.requests] == [
        ["search_tools"],
        ["search_tools", "calculate"],
        ["search_tools", "calculate"],
        ["search_tools"],
    ]


async def test_a_found_tool_still_needs_approval_after_it_is_displaced_and_a_restart(
    folder, sqlite_url
):
    (folder / "a.txt").touch()

    def conversation(*steps):
        tools = [ToolSearch(["files"], results=1, keep=1)]
        return Agent(ScriptedModel(*steps, then="OK"), tools=tools, store=sqlite_url).conversation(
            "c"
        )

    first = conversation(
        call("search_tools", query="delete_file"), call("delete_file", path="a.txt")
    )
    (item,) = (await first.chat("Delete it")).pending
    await conversation(call("search_tools", query="copy")).chat("And copy")
    assert (folder / "a.txt").exists()
    await conversation().approve(item.id, by="sam")
    assert not (folder / "a.txt").exists()


async def test_hidden_tools_are_not_found(folder):
    conversation = Agent(tools=[ToolSearch(["sqlite"])]).conversation()
    found = await conversation.call("search_tools", {"query": "sqlite_execute"})
    assert "sqlite_query" in found.text
    assert "sqlite_execute" not in found.text
    assert "None of" in (await conversation.call("search_tools", {"query": "zebra"})).text


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("join PDFs", "pdf_merge"),
        ("unpack a zip archive", "extract_archive"),
        ("converting time zones", "convert_time"),
        ("who changed this line, blame", "git_blame"),
        ("draw a pie", "chart_pie"),
    ],
)
@pytest.mark.parametrize("ranker", [None, SharedWords()], ids=["default", "without_rag"])
async def test_ranking_over_the_catalogue(query, name, ranker):
    tools = [tool for entry in entries() for tool in tools_of(entry)]
    assert name in [tool.name for tool in await rank(tools, query, 5, ranker)]


async def test_names_are_split_into_words():
    tools = [Tool(name=name, function=print) for name in ("listGuildRoles", "createHTTPHook")]
    assert [tool.name for tool in await rank(tools, "http hooks", 5)] == ["createHTTPHook"]


async def test_a_tool_is_found_by_its_meaning_and_first_by_its_exact_name():
    tools = [
        Tool(name="rent", description="Book car", function=print),
        Tool(name="rent_rent", description="Rent flat", function=print),
    ]
    search = ToolSearch(tools, results=1, ranker=HybridRanker(WordEmbedder()))
    conversation = Agent(tools=[search]).conversation()
    for query in ("automobile", "rent"):
        found = await conversation.call("search_tools", {"query": query})
        assert found.text.splitlines()[1:] == ["rent: Book car"]


async def test_a_tool_that_the_agent_has_already_is_not_found_again():
    model = ScriptedModel(call("search_tools", query="todo_list"), call("todo_list"), "Done.")
    await Agent(model, tools=["todo", ToolSearch(["todo", "dates"])]).chat("Go")
    assert model.requests[-1].messages[-1].text == "The list is empty."


async def test_closing_the_agent_does_not_run_a_tool_called_close():
    closed = []

    class Tickets:
        @tool
        async def close(self, ticket: int = 1) -> None:
            """Close a ticket."""
            closed.append(ticket)

    await Agent(tools=[ToolSearch([Tickets()])]).close()
    assert closed == []


async def test_a_found_tool_gives_way_to_a_toolsets_tool_of_the_same_name():
    def lookup(answer):
        return Tool(name="lookup", function=lambda: answer, description="Look up.", effect="read")

    class Listed:
        async def list_tools(self, context):
            return [lookup("listed")]

    model = ScriptedModel(call("search_tools", query="lookup"), call("lookup"), "Done.")
    await Agent(model, tools=[ToolSearch([lookup("found")]), Listed()]).chat("Go")
    assert model.requests[-1].messages[-1].text == "listed"
