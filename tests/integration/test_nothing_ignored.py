"""What a file or a bridge is given is applied or refused, and an export loses and leaks nothing."""

import pytest
import yaml

from retinue import (
    Agent,
    Auth,
    ConfigurationError,
    Context,
    KnowledgeSource,
    Price,
    Retrieval,
    State,
    action,
    agent_spec,
    make_role,
)
from retinue.integration import RemoteAgent, SCOPBridge, export_agent, export_role, load_agent

RULES = KnowledgeSource("rules", text="No pets.")
PRICED = "model: {provider: ollama, model: qwen3, price: {input: 1, output: 2, %s: 3}}"
REMOTE = "a2a: {url: 'https://a.example', auth: {place: header, name: X, variables: [A], %s: B}}"


@agent_spec(knowledge=[RULES])
class Hotel(Agent):
    pass


@agent_spec(knowledge=Retrieval([RULES], k=9))
class Inn(Agent):
    pass


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "agent.yaml").write_text(text)
        return load_agent(tmp_path / "agent.yaml")

    return load


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (PRICED % "cache_red", "model.price.cache_red"),
        (REMOTE % "prefx", "a2a.auth.prefx"),
        ("knowledge: [{name: a, code: 'a:b', given: true}]", "has no `given`"),
        ("knowledge: [{name: a, code: 'a:b', text: Hi}]", "has no `text`"),
        ("policy:\n  rules:\n    - allow: refund\n      role:\n", r"null.*rules\[0\].role"),
    ],
)
def test_a_key_that_would_do_nothing_is_refused(load, text, problem):
    with pytest.raises(ConfigurationError, match=problem):
        load(text)


def test_a_price_and_a_sign_in_are_loaded_as_their_own_types(load):
    assert load(PRICED % "cache_read").options["model"].price == Price(1, 2, 3)
    assert load(REMOTE % "prefix").auth == Auth.header("X", "A", "B")


@pytest.mark.parametrize("cls", ["Hotel", "Inn"])
def test_settings_for_retrieval_apply_to_the_knowledge_of_a_class(load, cls):
    retrieval = load(f"code: {__name__}:{cls}\nretrieval: {{k: 2}}").options["knowledge"]
    assert (retrieval.sources, retrieval.k) == ([RULES], 2)


def test_state_keeps_a_postcode_and_a_time_as_written(load):
    agent = load("roles: [{name: A, state: {zip: 01234, n: 0}, hidden: {at: [12:30, 10, 0.5]}}]")
    [role] = yaml.safe_load(export_agent(agent))["roles"]
    assert (role["state"], role["hidden"]) == ({"zip": "01234", "n": 0}, {"at": ["12:30", 10, 0.5]})


def test_the_secret_of_a_remote_agent_is_not_exported():
    remote = RemoteAgent("https://a.example", auth=Auth.bearer("TOKEN").given("s3cret"))
    exported = export_agent(remote)
    assert "TOKEN" in exported and "s3cret" not in exported


def test_an_export_does_not_drop_the_migration_of_a_role():
    with pytest.raises(ConfigurationError, match="Cannot export"):
        export_role(make_role("Desk", state={"free": 1}, migrate=dict))


async def test_a_bridge_does_not_accept_a_timer_that_would_never_fire():
    class Desk:
        reminders: State[int] = 0

        @action
        async def remind(self, context: Context) -> None:
            self.reminders += 1
            context.schedule("Call Ann.", after=60)

        @action
        async def forget(self, context: Context) -> None:
            context.unschedule("call")

    bridge, desk = SCOPBridge(), Desk()
    result = await bridge.execute_action(desk, "remind")
    assert not result.ok and "no timers" in str(result.exception) and desk.reminders == 0
    assert (await bridge.execute_action(desk, "forget")).ok
