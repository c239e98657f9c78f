"""Issues, merge requests and code on GitLab."""

import re
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field

from retinue import Auth
from retinue.core.net.service import Paging
from retinue.tools.services.api import Api, Found, comments, publishes, reads, required
from retinue.tools.support.records import dig, document, record
from retinue.tools.support.types import Limit, SearchLimit, Words
from retinue.tools.web.pages import text_of

Project: TypeAlias = Annotated[str, Field(min_length=1, description="As `group/name`, or its id.")]
Kind: TypeAlias = Literal["issues", "merge_requests"]

_PROJECT = "projects/{project}/"
_MAX_PARTS = 300
_VERDICT = re.compile("(un)?approved this|requested changes")
_QUICK_ACTION = re.compile(r"(^|[\r\n])(?=/[a-zA-Z_]+(\s|$))")


class GitLab(Api):
    """Works with issues, merge requests and code, on gitlab.com or your own server."""

    def __init__(
        self, *, api_key: str | None = None, base_url: str = "https://gitlab.com/api/v4"
    ) -> None:
        super().__init__(base_url, required(Auth.header("PRIVATE-TOKEN", "GITLAB_TOKEN"), api_key))

    @reads
    async def gitlab_list(
        self,
        project: Project,
        kind: Kind = "issues",
        state: Literal["opened", "closed", "merged", "all"] = "opened",
        search: str | None = None,
        limit: Limit = 20,
    ) -> str:
        """List or search a project's issues or merge requests, the newest first."""
        return (await self._all(project, kind, limit, state=state, search=search)).listed(_item)

    @reads
    async def gitlab_read(self, project: Project, kind: Kind, number: int) -> str:
        """Read an issue or a merge request, with its comments."""
        item = await self._get(f"{_PROJECT}{kind}/{number}", project=project)
        notes = await self._all(project, f"{kind}/{number}/notes", _MAX_PARTS, sort="asc")
        # GitLab writes a reviewer's verdict as one of its own notes.
        kept = (n for n in notes.items if not n.get("system") or _VERDICT.match(n["body"]))
        said = comments(kept, "author.username", "created_at")
        return notes.document(_item(item), item.get("description") or "", *said)

    @reads
    async def gitlab_merge_diff(self, project: Project, number: int) -> str:
        """Read the changes that a merge request makes."""
        files = await self._all(project, f"merge_requests/{number}/diffs", _MAX_PARTS)
        return files.document(*map(_change, files.items))

    @reads
    async def gitlab_read_file(self, project: Project, path: Words, ref: Words = "HEAD") -> str:
        """Read a file, on the default branch or at a branch, tag or commit."""
        address = _PROJECT + "repository/files/{file}/raw"
        response = await self._read(address, {"ref": ref}, project=project, file=path.lstrip("/"))
        return document(text_of(response))

    @reads
    async def gitlab_pipelines(
        self, project: Project, ref: str | None = None, limit: SearchLimit = 10
    ) -> str:
        """List the latest pipelines, to see whether the checks pass."""
        return (await self._all(project, "pipelines", limit, ref=ref)).listed(_pipeline)

    @publishes
    async def gitlab_create_issue(self, project: Project, title: Words, body: str = "") -> str:
        """Open an issue. The body is Markdown."""
        return await self._publish(project, "issues", title=title, description=_inert(body))

    @publishes
    async def gitlab_comment(self, project: Project, kind: Kind, number: int, body: Words) -> str:
        """Comment on an issue or a merge request."""
        return await self._publish(project, f"{kind}/{number}/notes", body=_inert(body))

    @publishes
    async def gitlab_create_merge_request(
        self, project: Project, title: Words, source: Words, target: Words, body: str = ""
    ) -> str:
        """Open a merge request, from the pushed branch `source` into `target`."""
        branches = {"source_branch": source, "target_branch": target}
        return await self._publish(
            project, "merge_requests", title=title, description=_inert(body), **branches
        )

    async def _all(self, project: str, path: str, limit: int, **query: Any) -> Found:
        asked = {**query, "per_page": min(limit, 100)}
        return await self._collect(_PROJECT + path, Paging(), limit, asked, project=project)

    async def _publish(self, project: str, path: str, **body: Any) -> str:
        made = await self._write("POST", _PROJECT + path, body, project=project)
        return record("Done.", number=made.get("iid"), url=made.get("web_url"))


def _inert(text: str) -> str:
    """GitLab would run a line such as `/merge` as a command, unless something precedes it."""
    return _QUICK_ACTION.sub(r"\1\\", text)


def _item(item: dict[str, Any]) -> str:
    return record(
        f"#{item['iid']}: {item['title']}",
        state=item["state"],
        draft=item.get("draft"),
        merge_status=item.get("detailed_merge_status"),
        by=dig(item, "author.username"),
        labels=item.get("labels"),
        assignees=dig(item, "assignees.username"),
        branch=item.get("source_branch"),
        url=item["web_url"],
    )


def _change(file: dict[str, Any]) -> str:
    return record(
        file["new_path"],
        file["diff"] or "(no diff is shown)",
        deleted=file.get("deleted_file"),
        renamed_from=file.get("renamed_file") and file["old_path"],
    )


def _pipeline(run: dict[str, Any]) -> str:
    return record(run["ref"], result=run["status"], commit=run["sha"][:12], url=run["web_url"])
