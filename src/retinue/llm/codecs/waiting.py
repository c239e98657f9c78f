"""Calls of Anthropic's own tools that have no result yet.

When Claude calls one of those together with one of ours, it waits for our result and runs its own
in the next request. Anthropic refuses that request if the message between them has anything but
results, and refuses every later one if the call never got its result.
"""

from retinue.llm.codecs.base import NOTHING, Json

_CALLS = ("server_tool_use", "mcp_tool_use")


def settle_waiting_calls(turns: list[Json]) -> None:
    """Change these turns so that each such call can still be answered, or is gone."""
    answers = [turn["content"] for turn in turns if turn["role"] == "assistant"]
    called = {block["id"] for blocks in answers for block in blocks if _is_call(block)}
    answered = {str(block.get("tool_use_id")) for blocks in answers for block in blocks}
    for position, turn in enumerate(turns):
        if turn["role"] != "assistant":
            continue
        # A cut of the history may have taken a call and left its result.
        blocks = [
            b for b in turn["content"] if "tool_use_id" not in b or str(b["tool_use_id"]) in called
        ]
        here = {str(block.get("tool_use_id")) for block in blocks}
        waiting = [block for block in blocks if _is_call(block) and block["id"] not in here]
        if waiting and position + 1 < len(turns):
            reply = turns[position + 1]
            is_last = position + 2 == len(turns)
            goes_on = is_last or all(block["id"] in answered for block in waiting)
            if goes_on and reply["content"][0]["type"] == "tool_result":
                reply["content"] = _only_results(reply["content"])
            else:
                blocks = [b for b in blocks if b not in waiting or b["id"] in answered]
        turn["content"] = blocks or [{"type": "text", "text": NOTHING}]


def _is_call(block: Json) -> bool:
    return block.get("type") in _CALLS and isinstance(block.get("id"), str)


def _only_results(blocks: list[Json]) -> list[Json]:
    """The results, with everything else moved into the last of them."""
    results = [block for block in blocks if block["type"] == "tool_result"]
    if others := [block for block in blocks if block["type"] != "tool_result"]:
        own = results[-1].get("content", [])
        parts = [{"type": "text", "text": own}] if isinstance(own, str) else own
        results[-1] = results[-1] | {"content": parts + others}
    return results
