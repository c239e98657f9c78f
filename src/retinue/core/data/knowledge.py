"""What the core, the bridge and `retinue.rag` agree on about knowledge."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from msgspec import field, structs

from retinue.core.data.returnable import Returnable
from retinue.errors import ConfigurationError


class Hit(Returnable, frozen=True):
    """A passage that a search found.

    Attributes:
        location: Its page, lines or section, for citing.
        metadata: The metadata of its document.
        heading: The headings above it, as in `Refunds > Exceptions`.
        page: The page or slide on which it starts, if its document has any.
        line: The line or row on which it starts.
        untrusted: True if a stranger may have written it.
    """

    document_id: str
    text: str
    score: float = 0.0
    location: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    heading: str = ""
    page: int | None = None
    line: int | None = None
    untrusted: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.document_id, str):
            # A retriever may give the key of a database's row.
            structs.force_setattr(self, "document_id", str(self.document_id))

    @property
    def label(self) -> str:
        """How to cite it."""
        return f"{self.document_id}, {self.location}" if self.location else self.document_id


class Retriever(Protocol):
    """Anything that can be searched. A hit may be a `Hit`, a string or any object with `text`.

    It may also have `async versions(document_ids)`, which gives a string for each of them that it
    still holds. Passages of a document that has gone or changed then leave the model's context.
    """

    async def search(self, query: str, k: int = 10) -> Sequence[Any]:
        """Return up to `k` passages for a query, the best first."""
        ...


class Embedder(Protocol):
    """Turns texts into vectors. Registered under `retinue.embedders`."""

    @property
    def name(self) -> str:
        """Equal names mean comparable vectors."""
        ...

    async def embed(
        self, texts: Sequence[str], *, query: bool = False
    ) -> Sequence[Sequence[float]]:
        """One vector for each text. Some models embed a query differently from a passage."""
        ...


class Extracted(Protocol):
    """What an `Extractor` returns."""

    @property
    def text(self) -> str: ...


class Extractor(Protocol):
    """Reads one kind of file. Registered under `retinue.extractors`, by the file's suffix."""

    def __call__(self, path: Path, /) -> Extracted: ...


class KnowledgeSource:
    """A named text, file or folder that a role or an agent knows.

    With `given=True`, it goes into the prompt whole. Otherwise it is searched for each message. A
    source with neither `text` nor `path` gets its content from the agent, as in
    `Agent(knowledge={"name": retriever})`.
    """

    def __init__(
        self,
        name: str,
        *,
        text: str | None = None,
        path: str | os.PathLike[str] | None = None,
        given: bool = False,
    ) -> None:
        if text is not None and path is not None:
            raise ConfigurationError(f"Give the source {name!r} a text or a path, not both.")
        self.name = name
        self.text = text
        self.path = path
        self.given = given

    def __repr__(self) -> str:
        return f"KnowledgeSource({self.name!r}, given={self.given})"
