"""What people try before they have read the manual."""

import json
import subprocess
import sys

import pytest
from pydantic import BaseModel, TypeAdapter

from retinue import Agent, ConfigurationError, Pending, Reply, Usage, User


class Trip(BaseModel):
    city: str


def test_roles_are_any_collection_but_text():
    assert {User("sam", ["approve"]), User("sam", {"approve"})} == {User("sam", ("approve",))}
    with pytest.raises(ConfigurationError, match="takes a list"):
        User("eve", "not-admin")


def test_a_web_route_can_return_a_reply():
    item = Pending("1", "approval", "refund", {"cents": 5})
    reply = Reply("Hello", Trip(city="Oslo"), [item])
    untyped = json.loads(json.dumps(dict(reply)))
    assert untyped["output"] == {"city": "Oslo"}
    assert untyped["pending"][0]["arguments"] == {"cents": 5}
    typed = TypeAdapter(Reply[Trip])
    assert json.loads(typed.dump_json(typed.validate_python(reply))) == untyped
    assert TypeAdapter(list[Pending]).json_schema(mode="serialization")["type"] == "array"


async def test_a_struct_reaches_the_model_as_json():
    def usage():
        """Count tokens."""
        return [Usage(input_tokens=3)]

    reply = await Agent(tools=[usage]).conversation().call("usage")
    assert json.loads(reply.text)[0]["input_tokens"] == 3


@pytest.mark.program("bwrap")
def test_the_sandbox_finds_a_python_that_was_started_by_a_relative_path(tmp_path):
    script = """
import asyncio
from retinue.quality.sandbox import Bubblewrap
print(asyncio.run(Bubblewrap().run(["python", "-c", "print(6 * 7)"])).text)
"""
    python = "../" * len(tmp_path.parents) + sys.executable.lstrip("/")
    done = subprocess.run([python, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == "42", done.stderr


def test_threads_may_be_the_first_to_use_names_of_one_package():
    program = """
import retinue, threading
from concurrent.futures import ThreadPoolExecutor

assert set(retinue.__all__) <= set(dir(retinue))
together = threading.Barrier(2)

def use(name):
    together.wait()
    return getattr(retinue, name)

list(ThreadPoolExecutor(2).map(use, ["Memory", "Notes"]))
"""
    subprocess.run([sys.executable, "-c", program], check=True)
