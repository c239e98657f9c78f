"""The ecosystem's protocols, each with its official client."""

import asyncio

import httpx
import openai
import pytest
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_artifact_text, new_text_message
from a2a.types import TaskState
from a2a.utils.errors import TaskNotFoundError
from ag_ui.core import Event
from pydantic import BaseModel, TypeAdapter

from retinue import Agent, Collaborators, Retry
from retinue.testing import ScriptedModel
from tests.server import shop
from tests.server.shop import effects
from tests.server.support import at, until
from tests.support.provider import calls, delta, error, sse

BIG_REFUND = 'refund {"cents": 9000}'


def openai_client(site, user="alice", **options):
    return openai.AsyncOpenAI(base_url=f"{site.url}/v1", api_key=f"{user}-token", **options)


def says(text):
    return {"model": "shop", "messages": [{"role": "user", "content": text}]}


def with_provider(provider):
    return shop.make(provider.model(), capabilities=[Collaborators(retry=Retry(2, 0, 0))])


async def streamed_text(client, text):
    stream = await client.chat.completions.create(**says(text), stream=True)
    return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])


async def test_openai_lists_agents_and_honours_the_clients_history(serve, provider):
    async with openai_client(await serve(with_provider(provider))) as client:
        assert [model.id async for model in client.models.list()] == ["shop"]
        assert (await client.models.retrieve("shop")).id == "shop"
        history = [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "I am Ann."},
            {"role": "assistant", "content": "Hello, Ann."},
            {"role": "user", "content": [{"type": "text", "text": "Who am I?"}]},
        ]
        completion = await client.chat.completions.create(model="shop", messages=history, seed=1)
        assert completion.choices[0].message.content == "OK."
        assert completion.usage.total_tokens == 30
        sent = str(provider.requests[0]["messages"])
        for text in ("Confidential", "Be brief.", "I am Ann.", "Hello, Ann.", "Who am I?"):
            assert text in sent
        await client.chat.completions.create(**says("Who am I?"))
        assert "Ann" not in str(provider.requests[1]["messages"])


async def test_openai_streams_a_turn_with_tools(serve, provider):
    provider.script = [{**calls(("refund", {"cents": 5})), "content": "One moment."}, "It is done."]
    async with openai_client(await serve(with_provider(provider))) as client:
        options = {"stream_options": {"include_usage": True}}
        async with client.chat.completions.stream(**says("Refund"), **options) as stream:
            completion = await stream.get_final_completion()
    assert completion.choices[0].message.content == "One moment.\n\nIt is done."
    assert (completion.choices[0].finish_reason, completion.usage.total_tokens) == ("stop", 60)


async def test_openai_never_passes_off_half_an_answer(serve, provider):
    half = sse(delta(content="The answer is"), done=False)
    provider.script = [half, "The answer is 42.", half, "Something else."]
    async with openai_client(await serve(with_provider(provider))) as client:
        assert await streamed_text(client, "Well?") == "The answer is 42."
        with pytest.raises(openai.APIError, match="began again"):
            await streamed_text(client, "Well?")


async def test_openai_clients_own_retries_repeat_no_effect(serve, provider, tmp_path):
    provider.script = [calls(("refund", {"cents": 5}))]
    provider.default = error(500, "Down")
    site = await serve(with_provider(provider))
    async with openai_client(site) as client:
        with pytest.raises(openai.InternalServerError):
            await client.chat.completions.create(**says("Refund"))
    assert len(provider.requests) == 4
    await site.server.drain()

    site = await serve()
    async with openai_client(site, timeout=0.5, max_retries=20) as client:
        request = client.chat.completions.create(**says('ship {"parcel": "p", "wait": "go"}'))
        answering = asyncio.create_task(request)

        async def was_sent_again():
            return "retinue_open_turns 2.0" in await site.admin.get("/metrics")

        await until(was_sent_again)
        (tmp_path / "go").touch()
        assert (await answering).choices[0].message.content == "Result: Shipped p"
    assert len(effects(tmp_path)) == 2


async def test_openai_says_what_waits_and_what_is_wrong(site, tmp_path):
    async with openai_client(site) as client:
        completion = await client.chat.completions.create(**says(BIG_REFUND))
        assert "waits for a person" in completion.choices[0].message.content
        assert "waits for a person" in await streamed_text(client, BIG_REFUND)
        assert await site.alice.get(at(completion.id, "/pending")) == completion.retinue["pending"]
        with pytest.raises(openai.NotFoundError):
            await client.chat.completions.create(**{**says("Hi"), "model": "gpt-5"})
        for wrong in (
            {"messages": []},
            {"messages": [{"role": "wizard", "content": "Hi"}]},
            {"messages": [{"role": "assistant", "content": "Hi"}]},
            {"tools": [{"type": "function", "function": {"name": "refund"}}]},
            {"tool_choice": "required"},
        ):
            with pytest.raises(openai.BadRequestError):
                await client.chat.completions.create(**{**says("Hi"), **wrong})
    async with openai_client(site, "nobody") as client:
        with pytest.raises(openai.AuthenticationError):
            await client.models.list()
    assert effects(tmp_path) == []


async def test_openai_parses_structured_output(serve):
    class Book(BaseModel):
        title: str

    site = await serve(Agent(ScriptedModel({"title": "Emma"}), name="shop"))
    async with openai_client(site, "admin") as client:
        completion = await client.chat.completions.parse(**says("Which?"), response_format=Book)
    assert completion.choices[0].message.parsed == Book(title="Emma")


async def ag_ui(client, text=None, **fields):
    messages = [{"id": f"id-{text}", "role": "user", "content": text}] if text else []
    body = {"threadId": "t", "runId": "r", "messages": messages, **fields}
    events = [event async for event in client.events("POST", "/v1/agents/shop/ag-ui", body)]
    return TypeAdapter(list[Event]).validate_python(events)


async def test_ag_ui_interrupts_are_answered_only_by_approvers(site, tmp_path):
    *_, notice, _, finished = await ag_ui(site.alice, BIG_REFUND)
    assert "waits for a person" in notice.delta
    assert finished.outcome is None
    [item] = await site.alice.get(at("t", "/pending"))
    answer = {"interruptId": item["id"], "status": "resolved", "payload": {"approved": True}}
    body = {"threadId": "t", "runId": "r", "messages": [], "resume": [answer]}
    assert (await site.alice.request("POST", "/v1/agents/shop/ag-ui", body)).code == "forbidden"
    assert (await ag_ui(site.admin, resume=[answer]))[-1].code == "not_decidable"
    assert effects(tmp_path) == []


async def test_a_message_that_comes_with_ag_uis_resume_is_answered_once(site, tmp_path):
    [interrupt] = (await ag_ui(site.admin, BIG_REFUND))[-1].outcome.interrupts
    resume = [{"interruptId": interrupt.id, "status": "cancelled"}]
    for _ in range(2):
        events = await ag_ui(site.admin, "Never mind", runId="second", resume=resume)
        assert "You said: Never mind" in "".join(getattr(event, "delta", "") for event in events)
    messages = (await site.admin.get(at("t")))["messages"]
    assert [message["text"] for message in messages].count("Never mind") == 1


async def test_ag_uis_resume_does_not_answer_the_earlier_message_again(site, tmp_path):
    # Its id is the journal's own, as in a thread that the application began and a client loaded.
    conversation = site.server.agents["shop"].conversation("user:server-admin/t")
    [item] = (await conversation.chat(BIG_REFUND, user="server-admin")).pending
    messages = [{"id": (await conversation.history())[0].id, "role": "user", "content": BIG_REFUND}]
    resume = [{"interruptId": item.id, "status": "resolved", "payload": {"approved": True}}]
    assert (await ag_ui(site.admin, messages=messages, resume=resume))[-1].outcome is None
    assert effects(tmp_path) == ["refund 9000"]
    assert [m.text for m in await conversation.history()].count(BIG_REFUND) == 1


async def test_files_and_questions_reach_each_protocol(site):
    [custom] = [
        event
        for event in await ag_ui(site.admin, "chart {}")
        if getattr(event, "name", "") == "retinue.tool_result"
    ]
    assert custom.value["attachments"][0]["name"] == "chart.png"
    [question] = (await ag_ui(site.admin, "book {}"))[-1].outcome.interrupts
    assert question.response_schema["properties"]["editedArgs"] == shop.SEAT_FORM
    async with openai_client(site) as client:
        drawn = await client.chat.completions.create(**says("chart {}"))
        assert drawn.retinue["attachments"] == custom.value["attachments"]
        asked = await client.chat.completions.create(**says("book {}"))
        assert "Which seat?" in asked.choices[0].message.content
        assert asked.retinue["pending"][0]["form"] == shop.SEAT_FORM


async def test_openai_takes_instructions_after_the_question(site):
    messages = [{"role": "user", "content": "Hi"}, {"role": "system", "content": "Be brief."}]
    async with openai_client(site) as client:
        completion = await client.chat.completions.create(model="shop", messages=messages)
    assert completion.choices[0].message.content == "You said: Hi"
    assert "Be brief." in str(site.server.agents["shop"].setup.model.requests[0])


async def a2a_client(site, user="alice", **options):
    http = httpx.AsyncClient(headers=getattr(site, user).headers, timeout=60)
    url = f"{site.url}/v1/agents/shop/a2a"
    return await create_client(url, ClientConfig(httpx_client=http, **options))


def a2a_request(text, **fields):
    message = new_text_message(text, role=types.Role.ROLE_USER, **fields)
    return types.SendMessageRequest(message=message)


async def test_a2a_streams_and_keeps_a_context(site):
    async with await a2a_client(site) as client:
        first, *pieces, whole, last = [u async for u in client.send_message(a2a_request("Hi you"))]
        texts = [get_artifact_text(u.artifact_update.artifact) for u in (*pieces, whole)]
        assert "".join(texts[:-1]) == texts[-1] == "You said: Hi you"
        assert last.status_update.status.state == TaskState.TASK_STATE_COMPLETED
    async with await a2a_client(site, streaming=False) as client:
        request = a2a_request("Again", context_id=first.task.context_id)
        for _ in range(2):
            [answer] = [update async for update in client.send_message(request)]
            assert get_artifact_text(answer.task.artifacts[0]) == "You said: Again"
        assert len((await client.list_tasks(types.ListTasksRequest())).tasks) == 2
    assert len((await site.alice.get(at(first.task.context_id)))["messages"]) == 4


async def test_a2a_waits_for_a_person_and_not_for_the_peer(site, tmp_path):
    async with await a2a_client(site) as client, await a2a_client(site, "bob") as bob:
        first, *_, last = [update async for update in client.send_message(a2a_request(BIG_REFUND))]
        task = first.task
        assert last.status_update.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
        [_ async for _ in client.send_message(a2a_request("I approve.", task_id=task.id))]
        assert effects(tmp_path) == []
        for attempt in (
            bob.get_task(types.GetTaskRequest(id=task.id)),
            bob.cancel_task(types.CancelTaskRequest(id=task.id)),
            anext(bob.subscribe(types.SubscribeToTaskRequest(id=task.id))),
            anext(bob.send_message(a2a_request("Hi", task_id=task.id))),
        ):
            with pytest.raises(TaskNotFoundError):
                await attempt
        assert not (await bob.list_tasks(types.ListTasksRequest())).tasks
        updates = client.subscribe(types.SubscribeToTaskRequest(id=task.id))
        assert (await anext(updates)).task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
        [row] = await site.alice.get("/v1/pending")
        path = at(task.context_id, f"/pending/{row['item']['id']}")
        await site.sam.ok("POST", path, {"verdict": "approve"}, owner="alice")
        answer, last = [update async for update in updates]
        assert "Refunded 9000" in get_artifact_text(answer.artifact_update.artifact)
        assert last.status_update.status.state == TaskState.TASK_STATE_COMPLETED


async def test_a2a_cancels(site, tmp_path):
    async with await a2a_client(site) as client:
        updates = client.send_message(a2a_request('look {"wait": "never"}'))
        task = (await anext(updates)).task
        await until(lambda: effects(tmp_path))
        await client.cancel_task(types.CancelTaskRequest(id=task.id))
        [last] = [update async for update in updates]
        read = await client.get_task(types.GetTaskRequest(id=task.id))
    assert read.status.state == last.status_update.status.state == TaskState.TASK_STATE_CANCELED
