"""Asking an agent for a typed answer, inside a group's turn or outside any."""

import asyncio
from typing import Any, Unpack

from retinue import Agent, ConfigurationError, OutputError, RetinueError
from retinue.coordination.groups.meeting import AskOptions, Meeting
from retinue.coordination.groups.members import Member, as_member, with_role
from retinue.coordination.groups.report import Answer, AnswerStatus


async def consult(
    meeting: Meeting | None,
    stage: str,
    member: Agent | Member,
    prompt: str,
    **options: Unpack[AskOptions],
) -> Answer:
    """`Meeting.ask`. Without a meeting, the agent answers in a new conversation of its own."""
    if meeting is not None:
        return await meeting.ask(stage, member, prompt, **options)
    member = as_member(member)
    agent, prompt = member.agent, with_role(member, prompt)
    conversation = agent.conversation()

    def ended(status: AnswerStatus, text: str, output: Any = None) -> Answer:
        return Answer(stage, agent.name, status, text, output)

    try:
        async with asyncio.timeout(options.get("timeout") or member.timeout):
            reply = await conversation.chat(prompt, output=options.get("output"))
    except ConfigurationError:
        raise
    except TimeoutError:
        answer = ended("timeout", f"{agent.name} gave no answer in time.")
    except RetinueError as error:
        status: AnswerStatus = "invalid" if isinstance(error, OutputError) else "failed"
        answer = ended(status, f"{agent.name} failed: {error}")
    else:
        if not reply.pending:
            problem = options["check"](reply.output) if "check" in options else None
            return ended("invalid", problem) if problem else ended("ok", reply.text, reply.output)
        answer = ended("failed", f"{agent.name} cannot answer yet.")
    if pending := await conversation.pending():
        items = ", ".join(f"{item.tool} ({item.kind})" for item in pending)
        text = f"{answer.text} Its conversation {conversation.id} waits for a person: {items}."
        return ended(answer.status, text)
    return answer
