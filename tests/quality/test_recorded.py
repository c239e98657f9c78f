from retinue import Agent, tool
from retinue.core.models import ToolDeclaration
from retinue.quality.recorded import recorded_cases
from retinue.testing import ScriptedModel, call


async def test_a_turn_with_a_background_call_is_no_case():
    @tool(background=True)
    def export() -> str:
        """Export the orders."""
        return "Exported."

    agent = Agent(ScriptedModel("Hello.", call("export"), then="Noted."), tools=[export])
    async with agent.running() as runner:
        await agent.conversation("ann").chat("Hi")
        await agent.conversation("ann").chat("Export them.")
        await runner.idle()
    assert [case.input for case in await recorded_cases(agent.conversations)] == ["Hi"]


async def test_a_turn_that_used_a_tool_of_its_client_is_no_case():
    agent = Agent(ScriptedModel("Hello.", call("locate"), "In Leeds."))
    ann, locate = agent.conversation("ann"), ToolDeclaration("locate", "Find.", {"type": "object"})
    await ann.chat("Hi", client_tools=[locate])
    (item,) = (await ann.chat("Where am I?", client_tools=[locate])).pending
    await ann.resolve(item.id, by="ann", result="Leeds")
    assert [case.input for case in await recorded_cases(agent.conversations)] == ["Hi"]
