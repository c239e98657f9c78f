"""Running git so that nothing in a repository can make it run another program."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from retinue import OutcomeUnknown, ToolError
from retinue.core.text import shorten
from retinue.quality.sandbox.process import Completed, run_process
from retinue.tools.support.toolkit import explained, program

_SECONDS = 60
_OUTPUT_BYTES = 2**24
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.quotePath": "false",
    "color.ui": "false",
    "diff.submodule": "short",
    "submodule.recurse": "false",
    "log.showSignature": "false",
    "protocol.allow": "never",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
_NAMES_A_PROGRAM = re.compile(
    r"filter\..*\.(clean|smudge|process)|gpg\..*(program|command)|hook\..*|blame\.ignorerevsfile"
    r"|lfs\.(extension|customtransfer)\..*|merge\..*\.driver|branch\..*\.mergeoptions",
    re.DOTALL,
)
_KEPT_VARIABLES = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM")


class Repository:
    """The repository whose top folder is `root`. The user's own git settings still apply."""

    def __init__(self, root: Path, settings: dict[str, str]) -> None:
        self._root = root
        self._settings = settings

    @classmethod
    async def open(cls, root: Path) -> "Repository":
        """Read the repository's settings, and switch off those that name programs."""
        if not (root / ".git").exists():
            raise ToolError("The working folder is not the top of a git repository.")
        settings: dict[str, str] = {}
        repository = cls(root, settings)
        listed = await repository.git("config", "-z", "--list", "--show-scope", "--name-only")
        words = listed.split("\0")
        for scope, key in zip(words[::2], words[1::2], strict=False):
            if scope in ("local", "worktree") and _NAMES_A_PROGRAM.fullmatch(key):
                # An empty merge driver would report success, and so drop the other side's changes.
                settings[key] = "false" if key.startswith("merge.") else ""
                if key.startswith("filter."):
                    # To skip a filter in silence could commit what it was meant to encrypt.
                    settings[f"{key.rpartition('.')[0]}.required"] = "true"
        return repository

    async def git(self, *arguments: str) -> str:
        """What a command prints."""
        completed = await self.attempt(*arguments)
        _check(completed)
        return completed.text

    async def change(self, *arguments: str, stdin: str = "") -> None:
        """Run a command that writes."""
        check_change(await self.attempt(*arguments, stdin=stdin), arguments[0])

    async def attempt(self, *arguments: str, stdin: str = "") -> Completed:
        """Run a command, which may fail."""
        place = [f"--git-dir={self._root / '.git'}", f"--work-tree={self._root}"]
        return await run_git(self._root, [*place, *arguments], self._settings, stdin=stdin)

    async def commit_id(self, revision: str) -> str:
        """The commit that a name stands for. Only this, and never the name, goes to a command."""
        wanted = f"{revision}^{{commit}}"
        found = await self.attempt("rev-parse", "--verify", "--quiet", "--end-of-options", wanted)
        if found.status or ":" in revision or not found.text.strip().isalnum():
            raise ToolError(f"There is no commit, branch or tag {revision!r}.")
        return found.text.strip()

    async def path(self, name: str) -> Path:
        """Where git keeps one of its own files, which in a linked worktree is not under `.git`."""
        return self._root / (await self.git("rev-parse", "--git-path", name)).removesuffix("\n")

    async def setting(self, key: str) -> str:
        """A setting's first value; empty if it has none."""
        found = await self.attempt("config", "-z", "--get-all", "--", key)
        return found.text.partition("\0")[0]


async def run_git(
    folder: Path,
    arguments: Sequence[str],
    settings: Mapping[str, str],
    variables: Mapping[str, str] | None = None,
    *,
    stdin: str = "",
    seconds: float = _SECONDS,
) -> Completed:
    """Run git with hooks off, and with no network unless `variables` allow a protocol."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith(_KEPT_VARIABLES)
    }
    # Settings go in the environment, since a command line would show a token to other users.
    settings = {**_SETTINGS, **settings}
    for index, (key, value) in enumerate(settings.items()):
        environment[f"GIT_CONFIG_KEY_{index}"] = key
        environment[f"GIT_CONFIG_VALUE_{index}"] = value
    environment |= {"GIT_CONFIG_COUNT": str(len(settings)), "GIT_ALLOW_PROTOCOL": "none"}
    with explained(ValueError):
        return await run_process(
            [program("git"), "--no-pager", "--no-optional-locks", *arguments],
            stdin=stdin.encode(),
            cwd=folder,
            env={**environment, **(variables or {})},
            seconds=seconds,
            output=_OUTPUT_BYTES,
        )


def check_change(completed: Completed, command: str) -> None:
    """Raise if a command that writes has failed. If git was killed, it may have written already."""
    if completed.exceeded or completed.status < 0:
        raise OutcomeUnknown(f"git {command} was stopped before it ended.")
    _check(completed)


def _check(completed: Completed) -> None:
    if completed.exceeded:
        raise ToolError(f"git was stopped at its {completed.exceeded} limit. Narrow the request.")
    if completed.status:
        raise ToolError(shorten((completed.errors or completed.text).strip(), 2_000))
