import pytest

from retinue import Agent, ConfigurationError
from retinue.testing import ScriptedModel, call


@pytest.mark.parametrize("step", [[call("look"), "Done."], ["Let me look.", call("look")]])
async def test_a_list_that_mixes_calls_and_text_is_refused(step):
    with pytest.raises(ConfigurationError, match="each step as an argument"):
        await Agent(ScriptedModel(step)).chat("Hello")
