"""A folder of linked Markdown notes, as Obsidian and Foam keep them."""

import heapq
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from retinue import MissingExtra, ToolError, tool
from retinue._support.decoding import UnreadableFile, read_text
from retinue.core.text import shorten
from retinue.tools.support.editing import editing
from retinue.tools.support.front_matter import split_front_matter
from retinue.tools.support.output import listing, page
from retinue.tools.support.toolkit import explained
from retinue.tools.support.types import Offset
from retinue.tools.support.workspace import InFolder

MAX_NOTE_BYTES = 5 * 2**20
_LINK = re.compile(r"\[\[([^\[\]|#\n]+)[^\[\]\n]{0,200}\]\]|\]\(([^():#\n]+)\.md[#)]")
_TAG = re.compile(r"(?<!\S)#(\d*[^\W\d][\w/-]*)")
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)


class Vault(InFolder):
    """Searches, reads and adds to a folder of Markdown notes with [[links]] and #tags."""

    @tool(effect="read", untrusted=True)
    def vault_search(self, query: str = "", tag: str = "") -> str:
        """Find the notes that hold all of a query's words, the best first. With neither, list all.

        Args:
            tag: Only notes with this tag, or one nested in it.
        """
        words, wanted = query.casefold().split(), tag.lstrip("#").casefold()

        def matches() -> Iterator[tuple[int, str]]:
            for name, text in self._notes():
                folded, title = text.casefold(), name.casefold()
                counts = [min(folded.count(word), 10) + 20 * (word in title) for word in words]
                tagged = not wanted or any(f"{t}/".startswith(f"{wanted}/") for t in _tags(text))
                if all(counts) and tagged:
                    lines = split_front_matter(text)[1].splitlines()
                    hits = (x for x in lines if not words or words[0] in x.casefold())
                    yield -sum(counts), f"{name}: {shorten(next(filter(None, hits), ''), 160)}"

        best = heapq.nsmallest(51, matches())
        return listing((line for _, line in best), empty="No note matches.", limit=50)

    @tool(effect="read", untrusted=True)
    def vault_read(self, note: str, offset: Offset = 0) -> str:
        """Read a note, by its title or its path."""
        return page(read_text(self._find(note)), offset)

    @tool(effect="read", untrusted=True)
    def vault_links(self, note: str) -> str:
        """List the notes that a note links to, and those that link to it."""
        path = self._find(note)
        own = self._title(path)
        inward = [
            name for name, text in self._notes() if any(_names(link, own) for link in _links(text))
        ]
        lines = [f"links to {link}" for link in _links(read_text(path))]
        return listing([*lines, *(f"linked from {name}" for name in inward)], empty="No links.")

    @tool(effect="read", untrusted=True)
    def vault_tags(self) -> str:
        """List the tags in use, with how many notes have each."""
        counts = Counter(tag for _, text in self._notes() for tag in sorted(_tags(text)))
        return listing((f"#{tag} ({n})" for tag, n in counts.most_common()), empty="No tags.")

    @tool
    def vault_create(self, note: str, content: str) -> str:
        """Create a Markdown note, which may link to others as [[Title]].

        Args:
            note: Its title, after its folder if any, such as `Projects/Roof`.
        """
        with explained(UnicodeError):
            return self.workspace.save(f"{note.removesuffix('.md')}.md", content.encode())

    @tool
    def vault_append(self, note: str, content: str) -> str:
        """Add a paragraph at the end of a note."""
        path = self.workspace.name(self._find(note))
        with editing(self.workspace, path, MAX_NOTE_BYTES) as file:
            file.text = file.text.rstrip() + file.with_line_ends(f"\n\n{content.rstrip()}\n")
        return f"Added to {path}."

    def _paths(self) -> Iterator[Path]:
        for path in self.workspace.walk(self.workspace.root):
            if path.suffix.lower() == ".md" and "/." not in f"/{self.workspace.name(path)}":
                yield path

    def _title(self, path: Path) -> str:
        return self.workspace.name(path)[: -len(".md")]

    def _notes(self) -> Iterator[tuple[str, str]]:
        for path in self._paths():
            with suppress(UnreadableFile, MissingExtra, OSError):
                if path.stat().st_size <= MAX_NOTE_BYTES:
                    yield self._title(path), read_text(path)

    def _find(self, note: str) -> Path:
        wanted = note.strip("[]").removesuffix(".md")
        found = {self._title(p): p for p in self._paths() if _names(wanted, self._title(p))}
        if wanted not in found and len(found) != 1:
            choices = f"Say which: {', '.join(found)}." if found else "Try vault_search."
            raise ToolError(f"{len(found)} notes are called {wanted!r}. {choices}")
        path = found.get(wanted) or next(iter(found.values()))
        return self.workspace.file(self.workspace.name(path), limit=MAX_NOTE_BYTES)


def _names(link: str, title: str) -> bool:
    parts = [part for part in PurePosixPath(link.casefold()).parts if part not in ("..", "/")]
    return bool(parts) and title.casefold().split("/")[-len(parts) :] == parts


def _links(text: str) -> list[str]:
    found = _LINK.findall(_CODE.sub("", text))
    return list(dict.fromkeys((wiki or unquote(plain)).strip(" \\") for wiki, plain in found))


def _tags(text: str) -> set[str]:
    fields, body = split_front_matter(text)
    declared = fields.get("tags") or []
    if not isinstance(declared, list):
        declared = str(declared).replace(",", " ").split()
    names = [tag for tag in declared if isinstance(tag, str)] + _TAG.findall(_CODE.sub("", body))
    return {name.lstrip("#").casefold() for name in names}
