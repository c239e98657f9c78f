"""Using any embedder."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from retinue import ConfigurationError, ModelError, UnknownModel
from retinue._support.extras import needs_extra
from retinue._support.runtime import in_thread
from retinue.core.knowledge import Embedder
from retinue.core.plugins import load_plugin
from retinue.rag.indexes.protocol import NO_EMBEDDER
from retinue.rag.models.local import DEFAULT_MODEL, LocalEmbedder

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

logger = logging.getLogger("retinue")

Floats: TypeAlias = "NDArray[np.float32]"

DEFAULT_EMBEDDER = f"local:{DEFAULT_MODEL}"
_BATCH = 128


def resolve_embedder(embedder: Embedder | str) -> Embedder:
    """An embedder itself, or the one named `provider:model`."""
    if not isinstance(embedder, str):
        if not (hasattr(embedder, "embed") and hasattr(embedder, "name")):
            raise ConfigurationError(
                "An embedder is 'provider:model', or has a `name` and `async embed(texts, query)`."
            )
        return embedder
    provider, _, model = embedder.partition(":")
    if provider == "local":
        return LocalEmbedder(model)
    made: Embedder = load_plugin("embedders", provider)(model)
    return made


def optional_embedder(embedder: Embedder | str | None) -> Embedder | None:
    """`resolve_embedder`, where None or "none" asks for a search by keywords alone."""
    return None if embedder is None or embedder == NO_EMBEDDER else resolve_embedder(embedder)


def understands(embedder: Embedder, text: str) -> bool:
    """Whether a text's vector means something. It does unless the embedder says otherwise."""
    check = getattr(embedder, "understands", None)
    return check is None or bool(check(text))


async def has_default_model() -> bool:
    """Whether the default model is here or can be downloaded. If not, it logs a warning."""
    try:
        await LocalEmbedder().embed(["."])
    except UnknownModel as error:
        logger.warning("Knowledge is searched by keywords alone. %s", error)
        return False
    return True


async def embed(embedder: Embedder, texts: Sequence[str], *, query: bool = False) -> Floats:
    """One row of length 1 for each text. There must be at least one text."""
    if len(texts) == 1:
        return _unit_rows(embedder, await embedder.embed(texts, query=query), 1)
    rows: list[Floats] = []
    for start in range(0, len(texts), _BATCH):
        batch = texts[start : start + _BATCH]
        vectors = await embedder.embed(batch, query=query)
        rows.append(await in_thread(_unit_rows, embedder, vectors, len(batch)))
    import numpy as np

    return rows[0] if len(rows) == 1 else await in_thread(np.concatenate, rows)


def _unit_rows(embedder: Embedder, vectors: Any, count: int) -> Floats:
    with needs_extra("rag"):
        import numpy as np
    problem = f"The embedder {embedder.name} did not give {count} finite vectors of one length."
    try:
        rows = np.asarray(vectors, dtype=np.float32)
    except (ValueError, TypeError) as error:
        raise ModelError(problem) from error
    if rows.ndim != 2 or len(rows) != count or not rows.size or not np.isfinite(rows).all():
        raise ModelError(problem)
    unit: Floats = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    return unit
