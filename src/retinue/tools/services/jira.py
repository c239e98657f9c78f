"""Issues in Jira Cloud."""

from typing import Any

from msgspec import structs

from retinue import Auth, OutcomeUnknown
from retinue.core.net.service import Paging, Response
from retinue.tools.services.api import Api, comments, publishes, reads
from retinue.tools.support.choosing import choose
from retinue.tools.support.records import dig, document, record
from retinue.tools.support.toolkit import setting
from retinue.tools.support.types import Limit, Words

_FIELDS = "summary,status,resolution,assignee,priority,issuetype,labels"
_FAILED_SIGN_IN = ("AUTHENTICATED_FAILED", "AUTHENTICATION_DENIED")
_SIGN_IN_REFUSED = b"Jira did not accept the sign-in. The API token may have expired."
_PAGING = Paging(
    "nextPageToken",
    items=lambda page: page["issues"],
    cursor=lambda page: page.get("nextPageToken"),
)


class Jira(Api):
    """Searches, creates and moves issues in Jira Cloud, at a site such as `https://you.atlassian.net`."""

    def __init__(
        self, *, base_url: str | None = None, email: str | None = None, api_key: str | None = None
    ) -> None:
        self._site = setting(base_url, "JIRA_URL", "base_url").rstrip("/")
        auth = Auth.basic("JIRA_EMAIL", "JIRA_API_TOKEN").given(
            setting(email, "JIRA_EMAIL", "email"), setting(api_key, "JIRA_API_TOKEN", "api_key")
        )
        # Version 2 has the same operations as 3, with text in place of document trees.
        super().__init__(f"{self._site}/rest/api/2", auth)

    @staticmethod
    def _corrected(method: str, response: Response) -> Response:
        """After a failed sign-in, Jira answers as it would a stranger: with nothing, or a 404."""
        has_failed = response.headers.get("x-seraph-loginreason") in _FAILED_SIGN_IN
        # A stranger's write can succeed, and must then not be called a failure.
        if has_failed and (method == "GET" or 400 <= response.status < 500):
            return structs.replace(response, status=401, body=_SIGN_IN_REFUSED)
        return response

    @staticmethod
    def _gaps(response: Response, page: Any) -> list[str]:
        gaps = [*(page.get("warningMessages") or ()), *(dig(page, "warnings.message") or ())]
        if page.get("isLast") is False and not page.get("nextPageToken"):
            gaps.append("Jira has more, and gave no way to get it.")
        return gaps

    @reads
    async def jira_search(self, jql: Words, limit: Limit = 20) -> str:
        """Find issues with JQL, as in `project = OPS AND status != Done ORDER BY updated DESC`."""
        asked = {"jql": jql, "maxResults": min(limit, 100), "fields": _FIELDS}
        return (await self._collect("search/jql", _PAGING, limit, asked)).listed(self._issue)

    @reads
    async def jira_read(self, key: Words) -> str:
        """Read an issue such as OPS-12, with its comments."""
        fields = f"{_FIELDS},description,comment,attachment,parent,subtasks,issuelinks"
        issue = await self._get("issue/{key}", {"fields": fields}, key=key)
        found = dig(issue, "fields.comment.comments") or []
        said = comments(found, "author.displayName", "created")
        more = (dig(issue, "fields.comment.total") or 0) > len(found)
        return document(self._issue(issue), dig(issue, "fields.description"), *said, more=more)

    @publishes
    async def jira_create(
        self, project: Words, summary: Words, description: str = "", type: Words = "Task"
    ) -> str:
        """Create an issue in the project with this key. The description is Jira's wiki markup."""
        fields = {
            "project": {"key": project},
            "issuetype": {"name": type},
            "summary": summary,
            "description": description,
        }
        key = (await self._write("POST", "issue", {"fields": fields})).get("key")
        if not key:
            raise OutcomeUnknown("Jira accepted the request, but named no new issue.")
        return record(f"Created {key}.", url=f"{self._site}/browse/{key}")

    @publishes
    async def jira_comment(self, key: Words, body: Words) -> str:
        """Comment on an issue."""
        await self._write("POST", "issue/{key}/comment", {"body": body}, key=key)
        return "Commented."

    @publishes
    async def jira_move(self, key: Words, status: Words) -> str:
        """Move an issue to another status, such as Done, or by a transition's name or id."""
        path = "issue/{key}/transitions"
        transitions = (await self._get(path, key=key))["transitions"]
        names = {one["id"]: (one["to"]["name"], one["name"]) for one in transitions}
        chosen = choose(status, names, "transitions")
        await self._write("POST", path, {"transition": {"id": chosen}}, key=key)
        return f"It is now {names[chosen][0]}."

    def _issue(self, issue: dict[str, Any]) -> str:
        fields = issue["fields"]
        return record(
            f"{issue['key']}: {fields['summary']}",
            type=dig(fields, "issuetype.name"),
            status=dig(fields, "status.name"),
            resolution=dig(fields, "resolution.name"),
            priority=dig(fields, "priority.name"),
            assignee=dig(fields, "assignee.displayName"),
            labels=fields.get("labels"),
            parent=dig(fields, "parent.key"),
            subtasks=dig(fields, "subtasks.key"),
            links=[_link(link) for link in fields.get("issuelinks") or ()],
            attachments=dig(fields, "attachment.filename"),
            url=f"{self._site}/browse/{issue['key']}",
        )


def _link(link: dict[str, Any]) -> str:
    """Such as "is blocked by OPS-7"."""
    way = "inward" if "inwardIssue" in link else "outward"
    return f"{dig(link, f'type.{way}')} {dig(link, f'{way}Issue.key')}"
