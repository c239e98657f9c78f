"""Issues, pull requests, code and CI on GitHub."""

import time
from collections.abc import Collection, Iterator
from operator import itemgetter
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, Field

from retinue import Auth, ToolError, tool
from retinue._support.runtime import in_thread, run_all
from retinue.core.net.fetch import Fetcher
from retinue.core.net.http import retry_after
from retinue.core.net.service import REDIRECTS, Paging, Response, ServiceError
from retinue.tools.services.api import (
    Api,
    Found,
    comments,
    optional,
    present,
    publishes,
    rate_limited,
    reads,
    with_gaps,
)
from retinue.tools.services.job_logs import log_excerpt
from retinue.tools.support.records import dig, document, excerpt, record, records
from retinue.tools.support.types import Limit, Position, SearchLimit, Words
from retinue.tools.web.pages import fetch_ok, text_of

Repository: TypeAlias = Annotated[
    str, Field(pattern=r"^[\w.-]+/[\w.-]+$", description="As `owner/name`.")
]

_REPOSITORY = "repos/{owner}/{name}"
_RAW = "application/vnd.github.raw+json"
_MAX_PARTS = 300
_MAX_FOLDER = 1_000
_SECONDARY_LIMIT_SECONDS = 60


class LineComment(BaseModel, extra="forbid"):
    """A remark on a line of the diff. A deleted line is on the LEFT side, by its old number."""

    path: Words
    line: Position
    body: Words
    side: Literal["LEFT", "RIGHT"] = "RIGHT"


class GitHub(Api):
    """Works with issues, pull requests, code and CI. Public reading needs no `$GITHUB_TOKEN`.

    Args:
        allow: Private hosts on which a GitHub Enterprise server keeps its CI logs.
    """

    def __init__(
        self,
        *,
        api_key: str | None = None,
        base_url: str = "https://api.github.com",
        allow: Collection[str] = (),
    ) -> None:
        headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        super().__init__(base_url, optional(Auth.bearer("GITHUB_TOKEN"), api_key), headers=headers)
        self._storage = Fetcher(allow=allow)

    @staticmethod
    def _corrected(method: str, response: Response) -> Response:
        """GitHub gives 403 or 429 for a rate limit, and has three ways to say for how long."""
        headers = response.headers
        if response.status not in (403, 429):
            return response
        if (seconds := retry_after(headers)) is not None:
            return rate_limited(response, seconds)
        reset = headers.get("x-ratelimit-reset", "")
        if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
            return rate_limited(response, int(reset) - time.time())
        if b"rate limit" in response.body:
            return rate_limited(response, _SECONDARY_LIMIT_SECONDS)
        return response

    @staticmethod
    def _gaps(response: Response, page: Any) -> list[str]:
        gaps = []
        if isinstance(page, dict) and page.get("incomplete_results"):
            gaps.append("GitHub's search ran out of time. Narrow the query, or try again.")
        if response.headers.get("x-github-sso", "").startswith("partial-results"):
            gaps.append("The token is not authorised for some organisations' single sign-on.")
        return gaps

    @reads
    async def github_search(
        self, kind: Literal["repositories", "issues", "code"], query: Words, limit: SearchLimit = 10
    ) -> str:
        """Search, as in `repo:owner/name is:issue crash`. Issues need `is:issue` or `is:pr`."""
        found = await self._first("search/{kind}", "items", limit, {"q": query}, kind=kind)
        return found.listed({"repositories": _repository, "issues": _issue, "code": _code}[kind])

    @reads
    async def github_issues(
        self,
        repository: Repository,
        state: Literal["open", "closed", "all"] = "open",
        labels: list[str] | None = None,
        limit: Limit = 20,
    ) -> str:
        """List a repository's issues and pull requests, the newest first."""
        query = {"state": state, "labels": ",".join(labels) if labels else None}
        return (await self._all("issues", limit, _named(repository), query)).listed(_issue)

    @reads
    async def github_read_issue(self, repository: Repository, number: int) -> str:
        """Read an issue or a pull request, with its comments and any reviews."""
        parts = {**_named(repository), "number": number}
        issue = await self._get(_REPOSITORY + "/issues/{number}", **parts)
        found = await self._all("issues/{number}/comments", _MAX_PARTS, parts)
        said = comments(found.items, "user.login", "created_at")
        reviews = await self._reviews(parts) if "pull_request" in issue else Found([], False, [])
        # The verdicts come before the discussion, which may be too long to be shown whole.
        texts = (_issue(issue), issue.get("body") or "", *reviews.items, *said)
        return found.plus(reviews).document(*texts)

    @reads
    async def github_pull_diff(self, repository: Repository, number: int) -> str:
        """Read the changes that a pull request makes."""
        parts = {**_named(repository), "number": number}
        files = await self._all("pulls/{number}/files", _MAX_PARTS, parts)
        return files.document(*map(_change, files.items))

    @reads
    async def github_read_file(
        self, repository: Repository, path: str = "", ref: str | None = None
    ) -> str:
        """Read a file or list a folder, on the default branch or at a branch, tag or commit."""
        steps = {f"step{at}": step for at, step in enumerate(filter(None, path.split("/")))}
        address = _REPOSITORY + "/contents" + "".join(f"/{{{name}}}" for name in steps)
        response = await self._read(address, {"ref": ref}, _RAW, **_named(repository), **steps)
        if response.content_type == "application/json" and _is_folder(entries := response.json()):
            lines = "\n".join(f"{entry['type']} {entry['path']}" for entry in entries)
            return document(lines, more=len(entries) >= _MAX_FOLDER)
        return document(text_of(response))

    @reads
    async def github_workflow_runs(
        self, repository: Repository, branch: str | None = None, limit: SearchLimit = 10
    ) -> str:
        """List the latest runs of GitHub Actions. Checks by other services are not among them."""
        path, asked = _REPOSITORY + "/actions/runs", {"branch": branch}
        found = await self._first(path, "workflow_runs", limit, asked, **_named(repository))
        return found.listed(_run)

    @reads
    async def github_pull_status(self, repository: Repository, number: int) -> str:
        """See a pull request's branches, whether it can be merged, and its checks."""
        pull = await self._get(_REPOSITORY + "/pulls/{number}", **_named(repository), number=number)
        parts = {**_named(repository), "commit": pull["head"]["sha"]}
        lists = (("check-runs", "check_runs"), ("status", "statuses"))
        runs, statuses = await run_all(self._checks(path, key, parts) for path, key in lists)
        checks = runs.plus(statuses)
        checks.items.sort(key=_has_passed)
        shown = records(map(_check, checks.items), checks.more, "No checks were found.")
        return with_gaps(f"{_pull(pull)}\n\n{shown}", checks.gaps)

    @reads
    async def github_run_jobs(self, repository: Repository, run: int) -> str:
        """List the jobs of a run of GitHub Actions, with the steps that failed."""
        parts = {**_named(repository), "run": run}
        jobs = await self._all("actions/runs/{run}/jobs", _MAX_PARTS, parts, key="jobs")
        jobs.items.sort(key=_has_passed)
        return jobs.listed(_job, "That run has no jobs.")

    # A log holds what the model's own code printed, so its links are not others' words.
    @tool(effect="read", untrusted=True, echoes=True)
    async def github_job_log(
        self, repository: Repository, job: int, start: Position | None = None, find: str = ""
    ) -> str:
        """Read a finished job's log: by default, the lines that lead up to its first error.

        Args:
            start: The number of the line to read from.
            find: Show only the lines that hold this text.
        """
        path = _REPOSITORY + "/actions/jobs/{job}/logs"
        try:
            log = await self._read(path, **_named(repository), job=job)
        except ServiceError as error:
            location = error.response.headers.get("location")
            if error.response.status not in REDIRECTS or not location:
                raise
            # The log is on another host, at a signed address. The token does not go there.
            log = await fetch_ok(self._storage, location)
        return await in_thread(log_excerpt, log.text, start, find)

    @publishes
    async def github_create_issue(
        self, repository: Repository, title: Words, body: str = "", labels: list[str] | None = None
    ) -> str:
        """Open an issue. The body is Markdown."""
        issue = {"title": title, "body": body, "labels": labels}
        return await self._publish("POST", "issues", issue, repository)

    @publishes
    async def github_comment(self, repository: Repository, number: int, body: Words) -> str:
        """Comment on an issue or a pull request."""
        return await self._publish("POST", f"issues/{number}/comments", {"body": body}, repository)

    @publishes
    async def github_set_state(
        self, repository: Repository, number: int, state: Literal["open", "closed"]
    ) -> str:
        """Close or reopen an issue or a pull request."""
        return await self._publish("PATCH", f"issues/{number}", {"state": state}, repository)

    @publishes
    async def github_create_pull(
        self,
        repository: Repository,
        title: Words,
        head: Words,
        base: Words,
        body: str = "",
        draft: bool = False,
    ) -> str:
        """Open a pull request, from the pushed branch `head` into `base`."""
        pull = {"title": title, "head": head, "base": base, "body": body, "draft": draft}
        return await self._publish("POST", "pulls", pull, repository)

    @publishes
    async def github_edit_pull(
        self,
        repository: Repository,
        number: int,
        title: Words | None = None,
        body: str | None = None,
        base: Words | None = None,
    ) -> str:
        """Replace a pull request's title, description or base branch."""
        changes = present({"title": title, "body": body, "base": base})
        if not changes:
            raise ToolError("Give a title, a body or a base.")
        return await self._publish("PATCH", f"pulls/{number}", changes, repository)

    @publishes
    async def github_request_review(
        self,
        repository: Repository,
        number: int,
        users: Annotated[list[Words], Field(min_length=1)],
    ) -> str:
        """Ask people, by their logins, to review a pull request."""
        path = f"pulls/{number}/requested_reviewers"
        return await self._publish("POST", path, {"reviewers": users}, repository)

    # An approving review can be all that a branch waits for before it is merged.
    @tool(send=True, echoes=True, approval=lambda verdict: verdict == "approve")
    async def github_review(
        self,
        repository: Repository,
        number: int,
        commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")],
        verdict: Literal["comment", "request_changes", "approve"],
        body: Words,
        lines: list[LineComment] | None = None,
    ) -> str:
        """Review a pull request.

        Args:
            commit: The commit that you read, as github_pull_status gives it.
        """
        remarks = [line.model_dump() for line in lines or ()]
        review = {"commit_id": commit, "event": verdict.upper(), "body": body, "comments": remarks}
        return await self._publish("POST", f"pulls/{number}/reviews", review, repository)

    @publishes
    async def github_reply(
        self, repository: Repository, number: int, thread: int, body: Words
    ) -> str:
        """Answer a review comment on a pull request, in its `thread`."""
        path = f"pulls/{number}/comments/{thread}/replies"
        return await self._publish("POST", path, {"body": body}, repository)

    async def _checks(self, path: str, key: str, parts: dict[str, Any]) -> Found:
        """One of a commit's two lists of checks. A token may have the right to only one."""
        try:
            return await self._all(f"commits/{{commit}}/{path}", _MAX_PARTS, parts, key=key)
        except ToolError as error:
            return Found([], False, [f"Some checks could not be read. {error}"])

    async def _first(
        self, path: str, key: str, limit: int, query: dict[str, Any], /, **parts: Any
    ) -> Found:
        """The first page of a list that comes with its `total_count`."""
        response = await self._read(path, {**query, "per_page": limit}, **parts)
        page = response.json()
        more = page.get("total_count", 0) > len(page[key])
        return Found(page[key], more, self._gaps(response, page))

    async def _reviews(self, parts: dict[str, Any]) -> Found:
        """A pull request's verdicts and remarks on lines, which are not among its comments."""
        try:
            verdicts, remarks = await run_all(
                self._all(f"pulls/{{number}}/{kind}", _MAX_PARTS, parts)
                for kind in ("reviews", "comments")
            )
        except ToolError as error:
            return Found([], False, [f"Its reviews could not be read. {error}"])
        shown = [*_verdicts(verdicts.items), *map(_remark, remarks.items)]
        return verdicts.plus(remarks)._replace(items=shown)

    async def _all(
        self,
        path: str,
        limit: int,
        parts: dict[str, Any],
        query: dict[str, Any] | None = None,
        key: str = "",
    ) -> Found:
        """A list from all its pages. `key` is where a page has it, if the page is an object."""
        paging = Paging(items=itemgetter(key)) if key else Paging()
        asked = {**(query or {}), "per_page": min(limit, 100)}
        return await self._collect(f"{_REPOSITORY}/{path}", paging, limit, asked, **parts)

    async def _publish(self, method: str, path: str, body: dict[str, Any], repository: str) -> str:
        if self.service.auth is None:
            raise ToolError("Writing to GitHub needs a token in GITHUB_TOKEN.")
        made = await self._write(method, f"{_REPOSITORY}/{path}", body, **_named(repository))
        # Without the right to push, GitHub drops an issue's labels and still reports success.
        applied = {str(name).lower() for name in dig(made, "labels.name") or ()}
        dropped = [label for label in body.get("labels") or () if label.lower() not in applied]
        number, url = made.get("number"), made.get("html_url")
        return record("Done.", number=number, url=url, labels_not_applied=dropped)


def _named(repository: str) -> dict[str, Any]:
    owner, name = repository.split("/")
    return {"owner": owner, "name": name}


def _is_folder(entries: Any) -> bool:
    return isinstance(entries, list) and all(dig(entry, "sha") for entry in entries)


def _repository(repository: dict[str, Any]) -> str:
    return record(
        repository["full_name"],
        excerpt(repository.get("description")),
        stars=repository.get("stargazers_count"),
        language=repository.get("language"),
        archived=repository.get("archived"),
        url=repository["html_url"],
    )


def _issue(issue: dict[str, Any]) -> str:
    kind = "Pull request" if "pull_request" in issue else "Issue"
    return record(
        f"{kind} #{issue['number']}: {issue['title']}",
        state="merged" if dig(issue, "pull_request.merged_at") else issue["state"],
        reason=issue.get("state_reason"),
        draft=issue.get("draft"),
        by=dig(issue, "user.login"),
        labels=dig(issue, "labels.name"),
        assignees=dig(issue, "assignees.login"),
        url=issue["html_url"],
    )


def _code(file: dict[str, Any]) -> str:
    return record(file["path"], repository=dig(file, "repository.full_name"), url=file["html_url"])


def _run(run: dict[str, Any]) -> str:
    return record(
        run.get("name"),
        result=_result(run),
        run=run.get("id"),
        branch=run.get("head_branch"),
        commit=run["head_sha"][:12],
        url=run["html_url"],
    )


def _result(check: dict[str, Any]) -> Any:
    """How a run, a job, a step, a check or a commit's status stands."""
    return check.get("conclusion") or check.get("status") or check.get("state")


def _has_passed(check: dict[str, Any]) -> bool:
    return _result(check) in ("success", "skipped", "neutral")


def _job(job: dict[str, Any]) -> str:
    failed = [step["name"] for step in job.get("steps") or () if _result(step) == "failure"]
    return record(job["name"], result=_result(job), job=job["id"], failed_steps=failed)


def _check(check: dict[str, Any]) -> str:
    # A check that GitHub Actions made has the id of its job.
    is_job = dig(check, "app.slug") == "github-actions"
    return record(
        check.get("name") or check.get("context"),
        excerpt(dig(check, "output.summary") or check.get("description")),
        result=_result(check),
        job=check["id"] if is_job else None,
        url=None if is_job else check.get("details_url") or check.get("target_url"),
    )


def _pull(pull: dict[str, Any]) -> str:
    # GitHub works this out in the background, and says null until it has.
    conflicts = {True: "none", False: "yes", None: "not known yet"}[pull.get("mergeable")]
    is_open = pull["state"] == "open"
    return record(
        f"Pull request #{pull['number']}: {pull['title']}",
        state="merged" if pull.get("merged") else pull["state"],
        draft=pull.get("draft"),
        head=dig(pull, "head.label"),
        base=dig(pull, "base.ref"),
        commit=pull["head"]["sha"],
        conflicts=is_open and conflicts,
        merge_state=is_open and pull.get("mergeable_state"),
        awaits_review_by=dig(pull, "requested_reviewers.login"),
        awaits_review_by_teams=dig(pull, "requested_teams.slug"),
        url=pull["html_url"],
    )


def _change(file: dict[str, Any]) -> str:
    """GitHub sends no patch for a file that is binary or very large."""
    absent = f"(no diff is shown; {file.get('changes', 'some')} lines changed)"
    heading = f"{file['status']} {file['filename']}"
    return record(heading, file.get("patch", absent), renamed_from=file.get("previous_filename"))


def _verdicts(reviews: list[Any]) -> Iterator[str]:
    for review in reviews:
        if review.get("body") or review["state"] != "COMMENTED":
            verdict = review["state"].lower().replace("_", " ")
            heading = f"Review by {dig(review, 'user.login')}: {verdict}"
            yield record(heading, review.get("body"), at=review.get("submitted_at"))


def _remark(remark: dict[str, Any]) -> str:
    line = remark.get("line") or remark.get("original_line")
    heading = f"Review comment by {dig(remark, 'user.login')} on {remark.get('path')}"
    return record(
        heading,
        remark.get("body"),
        line=line,
        outdated=bool(line) and not remark.get("line"),
        thread=remark.get("in_reply_to_id") or remark.get("id"),
        at=remark.get("created_at"),
    )
