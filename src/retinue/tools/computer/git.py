"""A git repository, and its remotes."""

import os
import re
import shutil
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from retinue import Context, ToolError, tool
from retinue._support.locks import KeyedLock
from retinue._support.private import PRIVATE, has_secret_part, holds_private_data, is_private
from retinue._support.runtime import in_thread
from retinue.quality.workspace import uploads
from retinue.tools.computer.remotes import Allowed, Remote, Remotes
from retinue.tools.computer.repository import Repository, check_change
from retinue.tools.support.output import bounded, listing, page
from retinue.tools.support.toolkit import explained, redeclare
from retinue.tools.support.types import Limit, Offset, Position, Words
from retinue.tools.support.workspace import DEFAULT_ROOT, InFolder, Root, draft_beside

# To see whether a submodule is dirty, git would run inside it, with that repository's settings.
_SUBMODULES = "--ignore-submodules=dirty"
_PLAIN_DIFF = ("--no-ext-diff", "--no-textconv", "--no-color", _SUBMODULES)
_MAX_NAMED = 20
_UNCHANGED = "There are no changes."
_FILE_DIFF = re.compile(r"^(?=diff --)", re.MULTILINE)
_LINE_MARK = re.compile(r"^[-+ ]", re.MULTILINE)
_LFS_POINTER = "^oid sha256:[0-9a-f]{64}$"

# Git refuses a second writer, and a model often asks to add and to commit in one reply.
_writing = KeyedLock()


class Git(InFolder):
    """Inspects a repository, commits to it, fetches, and pushes with approval. It runs no hooks.

    Args:
        remotes: The addresses that may be cloned, fetched and pushed to, and all under them.
            A mapping gives each one's token. The default is the repository's own remotes.
    """

    # A checkpoint holds no `.git`, and so could only restore half of what git changes.
    is_checkpointed = False

    def __init__(self, root: Root = DEFAULT_ROOT, *, remotes: Allowed | None = None) -> None:
        super().__init__(root)
        self._remotes = Remotes(() if remotes is None else remotes)
        self._allows_own_remotes = remotes is None
        if not remotes:
            redeclare(self, "git_clone", hidden=True)
        if not (remotes or self._allows_own_remotes):
            redeclare(self, "git_fetch", hidden=True)
            redeclare(self, "git_push", hidden=True)

    @tool(effect="read", untrusted=True)
    async def git_status(self) -> str:
        """Show the branch, and the staged, changed and untracked files, in git's short form."""
        repository = await self._open()
        options = ["--short", "--branch", "--untracked-files=normal", _SUBMODULES]
        text = await repository.git("status", *options)
        return listing(text.splitlines(), empty="", limit=500)

    @tool(effect="read", untrusted=True)
    async def git_diff(
        self, path: str = ".", staged: bool = False, since: str = "", until: str = ""
    ) -> str:
        """Show changes as a diff. By default, those that are not yet staged.

        Args:
            staged: Show what would be committed.
            since: A commit, branch or tag to compare with.
            until: A second one, to compare instead of the working files.
        """
        repository = await self._open()
        if until and not since:
            raise ToolError("`until` needs `since`.")
        commits = [await repository.commit_id(name) for name in (since, until) if name]
        options = [*_PLAIN_DIFF, *(["--cached"] if staged else []), *commits]
        text = await self._diff(repository, ["diff", *options], self._path(path))
        if not (text or commits or await self._is_known(repository, path)):
            raise ToolError(f"There is no {path} in the repository.")
        notes = [] if until else await self._not_in_diff(repository, path, staged, bool(since))
        return bounded("\n".join(filter(None, [*notes, text])), "Ask for one path.") or _UNCHANGED

    @tool(effect="read", untrusted=True)
    async def git_log(
        self, revision: str = "HEAD", path: str = "", message: str = "", limit: Limit = 20
    ) -> str:
        """List commits, the newest first.

        Args:
            path: Only commits that changed this file or folder.
            message: Only commits whose message holds this text.
        """
        repository = await self._open()
        options = [f"--max-count={limit + 1}", "--format=%h %as %an: %s"]
        if message:
            options += ["--fixed-strings", "--regexp-ignore-case", f"--grep={message}"]
        paths = [self._path(path)] if path else []
        text = await repository.git(
            "log", *options, await repository.commit_id(revision), "--", *paths
        )
        lines = text.splitlines()
        shown = listing(lines, empty="No commit matches.", limit=limit, more="Raise the limit.")
        is_shallow = await repository.git("rev-parse", "--is-shallow-repository") == "true\n"
        return shown + "\n[This clone is shallow, so older commits are missing.]" * is_shallow

    @tool(effect="read", untrusted=True)
    async def git_show(self, revision: str = "HEAD", offset: Offset = 0) -> str:
        """Show a commit's author, message and diff."""
        repository = await self._open()
        commit = await repository.commit_id(revision)
        options = [*_PLAIN_DIFF, "--format=medium", "--sparse", "--full-history"]
        # By default a merge shows only its conflicts, and so seems to have changed nothing.
        options.append("--diff-merges=first-parent")
        return page(await self._diff(repository, ["show", *options, commit], "."), offset)

    @tool(effect="read", untrusted=True)
    async def git_read_file(self, path: str, revision: str, offset: Offset = 0) -> str:
        """Read a file as it was in a commit, branch or tag."""
        repository = await self._open()
        blob = f"{await repository.commit_id(revision)}:{self._name(path)}"
        text = await repository.git("cat-file", "blob", blob)
        if holds_private_data(path, text.encode()):
            raise ToolError(f"{path} is protected: {PRIVATE}.")
        if "\0" in text:
            raise ToolError(f"{path} is not text in UTF-8.")
        return page(text, offset)

    @tool(effect="read", untrusted=True)
    async def git_blame(self, path: str, start: Position = 1, lines: Limit = 100) -> str:
        """Show the commit and author that last changed each line of a file."""
        repository = await self._open()
        options = ["--no-textconv", "--date=short", f"-L{start},+{lines + 1}"]
        text = await repository.git("blame", *options, "--", self._name(path))
        more = f"Go on with start={start} plus the {{shown}} lines shown."
        return listing(text.rstrip("\n").split("\n"), empty="", limit=lines, more=more)

    @tool(effect="read", untrusted=True)
    async def git_branches(self) -> str:
        """List branches and tags, the most recent first. A star marks the current branch."""
        repository = await self._open()
        fields = "--format=%(HEAD) %(refname:lstrip=1) %(objectname:short) %(subject)"
        kinds = ("refs/heads", "refs/remotes", "refs/tags")
        text = await repository.git("for-each-ref", "--sort=-creatordate", fields, *kinds)
        return listing(text.splitlines(), empty="There are no commits yet.")

    @tool(effect="idempotent", untrusted=True)
    async def git_add(self, paths: list[str], context: Context[Any] | None = None) -> str:
        """Stage the changes in files or folders. Ignored files and credentials are left out."""
        if context is not None and not self.is_in_conversation_folder:
            # After going back the files may differ, so the recorded result must not stand for it.
            context.files.confine()
        async with self._changing() as repository:
            options = ["-z", "--modified", "--others", "--exclude-standard"]
            found = await repository.git("ls-files", *options, "--", *self._paths(paths))
            changed = set(filter(None, found.split("\0")))
            files = await in_thread(sorted, filter(self._may_stage, changed))
            notes = _named("Not staged, as protected or another repository", changed - set(files))
            if not files:
                return "\n".join(notes) or "Those paths have no changes, or git ignores them."
            names = "\0".join(f":(literal){name}" for name in files)
            await repository.change(
                "add", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=names
            )
        return listing([*notes, "Staged:", *files], empty="", more="See git_status.")

    @tool
    async def git_commit(self, message: str) -> str:
        """Commit what is staged."""
        async with self._changing() as repository:
            staged = await repository.git("diff", "--cached", "--name-only", *_PLAIN_DIFF)
            if not (staged or await _is_merging(repository)):
                raise ToolError("Nothing is staged. Use git_add first.")
            await repository.change("commit", "--quiet", "--no-verbose", "--file=-", stdin=message)
            # The commit is made, so a failure to describe it must not look like its own.
            described = await repository.attempt("log", "-1", "--format=format:Committed %h: %s")
            return described.text or "Committed."

    @tool
    async def git_switch(self, branch: str, create: bool = False) -> str:
        """Switch to a branch, or create one here. It refuses rather than lose any changes."""
        async with self._changing() as repository:
            name = f"--create={branch}" if create else branch
            if branch.startswith("-"):
                raise ToolError("A branch's name cannot begin with a dash.")
            if not create:
                branches = (f"refs/heads/{branch}", f"refs/remotes/*/{branch}")
                tips = await repository.git("for-each-ref", "--format=%(objectname)", *branches)
                for tip in set(tips.split()):
                    await self._check_arrivals(repository, "--cached", "-R", tip)
            await repository.change("switch", "--quiet", "--no-overwrite-ignore", name)
        return f"On the branch {branch}."

    @tool(effect="destructive")
    async def git_restore(self, paths: list[str]) -> str:
        """Throw away the staged and unstaged changes in tracked files, for good."""
        async with self._changing() as repository:
            await repository.change("restore", "--staged", "--worktree", "--", *self._paths(paths))
        return "They are as in the last commit."

    @tool(untrusted=True)
    async def git_merge(self, revision: Words) -> str:
        """Merge a branch or commit, such as `origin/main` after git_fetch, into this branch."""
        async with self._changing() as repository:
            commit = await repository.commit_id(revision)
            if await _is_merging(repository):
                raise ToolError("A merge is under way. Commit it, or use git_abort_merge.")
            await self._check_arrivals(repository, f"HEAD...{commit}")
            options = ["--strategy=ort", "--ff", "--no-autostash", "--no-overwrite-ignore"]
            message = f"--message=Merge {revision}"
            merged = await repository.attempt("merge", *options, "--no-edit", message, commit)
            if merged.status > 0 and await _is_merging(repository):
                advice = "The merge is not finished. Settle each conflict, git_add and git_commit."
                return bounded(f"{advice}\n{merged.text}{merged.errors}".rstrip())
            check_change(merged, "merge")
        return bounded(merged.text.rstrip())

    @tool(effect="destructive")
    async def git_abort_merge(self) -> str:
        """Give up a merge that has conflicts, and the work done on them."""
        async with self._changing() as repository:
            await repository.change("merge", "--abort")
        return "All is as before the merge."

    # In a folder from which this process imports, a module that arrives could be run.
    @tool(
        untrusted=True,
        fetches="url",
        echoes=True,
        approval=lambda self: bool(self.workspace.protection.import_folders),
    )
    async def git_clone(self, url: Words, branch: str = "", depth: Position | None = None) -> str:
        """Clone a repository into the working folder itself. Files that are there stay.

        Args:
            depth: Take only this many of the latest commits.
        """
        remote, root = self._remotes.remote(url), self.workspace.root
        async with _writing.holding(root):
            if await in_thread(os.path.lexists, root / ".git"):
                raise ToolError("The working folder holds a repository already.")
            draft = draft_beside(root / "clone")
            try:
                await remote.clone(draft, branch, depth)
                names = await (await Repository.open(draft)).git("ls-files", "-z")
                await in_thread(self._check_new_files, names)
                if self.is_in_conversation_folder:
                    await in_thread(_ignore_uploads, draft)
                await in_thread(_move_contents, draft, root)
            finally:
                await in_thread(shutil.rmtree, draft, True)
        return f"Cloned.\n{await self.git_status()}"

    @tool(effect="idempotent", untrusted=True)
    async def git_fetch(
        self,
        remote: Words = "origin",
        ref: Annotated[str, Field(pattern=r"^((pull|merge-requests)/[0-9]+/head)?$")] = "",
    ) -> str:
        """Get a remote's branches, as `origin/NAME`, and its tags. No working file changes.

        Args:
            ref: A pull request to get too, as `pull/7/head` or `merge-requests/7/head`.
        """
        async with self._changing() as repository:
            source = await self._remote(repository, remote, "url")
            changes = await source.fetch(repository, remote, ref and f"refs/{ref}")
        return listing(changes, empty="There is nothing new.", more="See git_branches.")

    # The commit is named so that an approval covers that commit, and none made while it waited.
    @tool(approval=True, untrusted=True, send=True)
    async def git_push(
        self,
        branch: Words,
        commit: Annotated[str, Field(pattern=r"^[0-9a-f]{7,64}$")],
        remote: Words = "origin",
    ) -> str:
        """Push a commit and those before it to a remote's branch, which may be new. Never forced.

        Args:
            commit: Its hash, as git_commit or git_log gave it.
        """
        async with self._changing() as repository:
            target = await self._remote(repository, remote, "pushurl", "url")
            pushed = await repository.commit_id(commit)
            await _check_push(repository, branch, commit, pushed)
            said = await target.push(repository, pushed, branch)
            # The push is made, so a failure to note it must not look like its own.
            await repository.attempt("update-ref", f"refs/remotes/{remote}/{branch}", pushed)
            if not await repository.setting(f"branch.{branch}.remote"):
                upstream = f"--set-upstream-to={remote}/{branch}"
                await repository.attempt("branch", upstream, "--", branch)
        return f"Pushed {commit} to {remote}/{branch}.\n{said}".rstrip()

    async def _open(self) -> Repository:
        return await Repository.open(self.workspace.root)

    @asynccontextmanager
    async def _changing(self) -> AsyncIterator[Repository]:
        async with _writing.holding(self.workspace.root):
            yield await self._open()

    async def _remote(self, repository: Repository, name: str, *keys: str) -> Remote:
        """The remote of this name, at the address in the first of these settings that it has."""
        for key in keys:
            if url := await repository.setting(f"remote.{name}.{key}"):
                # Only in the developer's own folder are the remotes the developer's choice.
                if self._allows_own_remotes and self.workspace.root == self.own_folder:
                    return Remote(url)
                return self._remotes.remote(url)
        names = ", ".join((await repository.git("remote")).split()) or "none"
        raise ToolError(f"There is no remote {name!r}. The repository has: {names}.")

    async def _check_arrivals(self, repository: Repository, *comparison: str) -> None:
        """Check the files that would be added by a commit, which may be a stranger's."""
        options = ["-z", "--name-only", "--no-renames", "--diff-filter=A", *_PLAIN_DIFF]
        added = await repository.git("diff", *options, *comparison, "--")
        tracked = await repository.git("ls-files", "-z") if added else ""
        await in_thread(self._check_new_files, added, tracked)

    def _check_new_files(self, added: str, tracked: str = "") -> None:
        """Both are lists of names as git prints them, with a NUL after each."""
        root, protection = self.workspace.root, self.workspace.protection
        for name in sorted(set(added.split("\0")) - {"", *tracked.split("\0")}):
            path = root / name
            # In a true merge, git replaces ignored files whatever it is told.
            if os.path.isfile(path):
                raise ToolError(f"That would replace {name}. Move it away first.")
            # A name with no ending may be a link to a package.
            module = path if path.suffix else path / "__init__.py"
            is_runtime = any(map(path.is_relative_to, protection.runtimes))
            if is_runtime or protection.shadows_module(module):
                raise ToolError(f"That would add {name}, which the running program could import.")

    async def _diff(self, repository: Repository, command: list[str], path: str) -> str:
        """What a command that prints a diff says about the files that may be read."""
        listed = ["--name-only", "--no-renames", "--format=", "-z"]
        names = (await repository.git(*command, *listed, "--", path)).split("\0")
        protected = await in_thread(list, filter(self._is_protected, filter(None, names)))
        excluded = [f":(exclude,literal){name}" for name in protected]
        text = await repository.git(*command, "--", path, *excluded)
        shown = await in_thread("".join, map(_unless_private, _FILE_DIFF.split(text)))
        return "\n".join([*_named("Also changed, but protected", protected), shown]).rstrip("\n")

    async def _is_known(self, repository: Repository, path: str) -> bool:
        if await in_thread(os.path.lexists, self.workspace.resolve(path, follow=False)):
            return True
        return bool(await repository.git("ls-files", "--", self._path(path)))

    async def _not_in_diff(
        self, repository: Repository, path: str, staged: bool, has_base: bool
    ) -> list[str]:
        """The changes that a diff of the working files leaves out by its nature."""
        options = ["--porcelain", "-z", "--no-renames", "--untracked-files=normal", _SUBMODULES]
        status = await repository.git("status", *options, "--", self._path(path))
        entries = [(entry[:2], entry[3:]) for entry in status.split("\0") if entry]
        notes = _named("Untracked, and so not shown", [n for mark, n in entries if mark == "??"])
        if staged:
            changed = [name for mark, name in entries if mark[1] not in " ?"]
            return notes + _named("Changes that are not staged are not shown", changed)
        changed = [name for mark, name in entries if mark[0] not in " ?" and not has_base]
        return notes + _named("Staged changes are shown with staged=true", changed)

    def _is_protected(self, name: str) -> bool:
        return has_secret_part(name.split("/")) or is_private(self.workspace.root / name)

    def _name(self, path: str) -> str:
        return self.workspace.name(self.workspace.resolve(path, follow=False))

    def _path(self, path: str) -> str:
        return f":(literal){self._name(path)}"

    def _paths(self, paths: list[str]) -> list[str]:
        if not paths:
            raise ToolError('Give at least one path. "." stands for all.')
        return [self._path(path) for path in paths]

    def _may_stage(self, name: str) -> bool:
        """A folder here is another repository, in which git would run with that one's settings."""
        path = self.workspace.root / name
        is_repository = path.is_dir() and not path.is_symlink()
        return not (is_repository or self._is_protected(name))


async def _is_merging(repository: Repository) -> bool:
    return not (await repository.attempt("rev-parse", "--verify", "--quiet", "MERGE_HEAD")).status


async def _check_push(repository: Repository, branch: str, named: str, commit: str) -> None:
    if not commit.startswith(named):
        raise ToolError(f"{named} is the name of a branch or tag. Give the commit's whole hash.")
    is_valid = not (await repository.attempt("check-ref-format", f"refs/heads/{branch}")).status
    if not is_valid or branch == "HEAD" or branch.startswith(("-", "refs/")):
        raise ToolError(f"{branch!r} cannot be a branch's name.")
    # Git LFS uploads from a hook. Without it, the server would get pointers to nothing.
    search = ["-1", "--format=%h", "--no-patch", *_PLAIN_DIFF, f"-G{_LFS_POINTER}"]
    if found := await repository.git("log", *search, commit, "--not", "--remotes", "--"):
        raise ToolError(f"{found.strip()} changes files in Git LFS, which cannot be pushed here.")


def _ignore_uploads(clone: Path) -> None:
    """Staging everything must not put a user's attachments into the next push."""
    if not os.path.lexists(clone / uploads.FOLDER):
        (info := clone / ".git" / "info").mkdir(exist_ok=True)
        (info / "exclude").write_text(f"/{uploads.FOLDER}/\n")


def _move_contents(clone: Path, root: Path) -> None:
    """Move all that a clone holds into the root, with `.git` last, or else move nothing."""
    names = sorted(os.listdir(clone), key=lambda name: name == ".git")
    if taken := [name for name in names if os.path.lexists(root / name)]:
        raise ToolError(f"That would replace {', '.join(taken)}. Move it away first.")
    with explained():
        for name in names:
            (clone / name).rename(root / name)


def _named(what: str, names: Collection[str]) -> list[str]:
    """A note that names some files, or no note if there are none."""
    rest = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return [f"[{what}: {', '.join(sorted(names)[:_MAX_NAMED])}{rest}.]"] if names else []


def _unless_private(diff: str) -> str:
    """One file's diff. A file that is gone from the folder can be known only by its content."""
    header, _, hunks = diff.partition("\n@@")
    title = header.partition("\n")[0]
    content = _LINE_MARK.sub("", hunks.partition("\n")[2]).encode()
    return f"{title}\n[Left out: {PRIVATE}.]\n" if holds_private_data(title, content) else diff
