"""Making an index agree with a file, a folder or a URL."""

import mimetypes
import os
import stat
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec import field, structs
from yarl import URL

from retinue import ToolError
from retinue._support.decoding import UnreadableFile
from retinue._support.formats import IMAGE_SUFFIXES
from retinue._support.private import refuse_private
from retinue._support.runtime import in_thread, resolved
from retinue.core.net.fetch import Fetcher
from retinue.core.text import digest, encode_json
from retinue.core.tools import Returnable
from retinue.rag.documents import Document, DocumentInfo, storable
from retinue.rag.extractors import extract_bytes, is_supported, read_file, reader_version
from retinue.rag.extractors.ocr import PictureWithoutText
from retinue.rag.extractors.registry import check_size
from retinue.rag.walking import Listing, is_excluded
from retinue.rag.writing import Writer, checked_id, plain_metadata

# A file that changed this recently could change again without a new timestamp.
_TIMESTAMP_GRAIN = 2.0
_NO_TEXT = "OCR found no text in it"


class Progress(Returnable, frozen=True):
    """How far an ingestion is: `done` of `total` files, of which `name` was the latest."""

    done: int
    total: int
    name: str


class IngestReport(Returnable, frozen=True):
    """What an ingestion did with each document, by the document's id.

    Attributes:
        failed: Why each of these could not be read. Whatever the index had of such a file is
            removed, since it is out of date.
        skipped: Why each of these was left out: links, protected files, files of an unknown kind
            and pictures with no text.
        warnings: What is missing from documents that were ingested only in part.
    """

    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        counts = {name: len(items) for name, items in structs.asdict(self).items() if items}
        return ", ".join(f"{count} {name}" for name, count in counts.items()) or "no files"


def is_url(source: object) -> bool:
    """Whether `ingest` would fetch it."""
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def resolved_root(source: str | os.PathLike[str]) -> Path:
    """The file or folder itself, or `UnreadableFile`."""
    if not os.fspath(source):
        raise UnreadableFile("''", "the path is empty")
    try:
        return Path(source).expanduser().resolve(strict=True)
    except (OSError, RuntimeError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise UnreadableFile(source, reason.lower()) from error


class Ingestion:
    """One run. It commits as it goes, so the next run continues one that was cut short."""

    def __init__(
        self,
        writer: Writer,
        metadata: dict[str, Any],
        max_bytes: int,
        progress: Callable[[Progress], object] | None,
    ) -> None:
        self.report = IngestReport()
        self._writer = writer
        self._metadata = metadata
        self._settings = writer.fingerprint(encode_json(metadata))
        self._by_suffix: dict[str, str] = {}
        self._max_bytes = max_bytes
        self._progress = progress or (lambda progress: None)

    async def url(self, url: str, fetcher: Fetcher) -> None:
        """Ingest one page or file. Its id is its URL, without any password."""
        try:
            address = URL(url)
            has_login = address.user or address.password
            name = checked_id(str(address.with_user(None)) if has_login else url)
        except ValueError as error:
            raise UnreadableFile("the URL", str(error)) from error
        index, scope = self._writer.index, self._writer.scope
        known = next(iter(await index.documents(scope, [name])), None)
        settings, _, tag = known.stamp.partition(" ") if known else ("", "", "")
        # What kind of file it is may be known only from the response, so any kind is assumed.
        current = self._settings_for("file.pdf")
        headers = {"If-None-Match": tag} if tag and settings == current else {}
        try:
            response = await fetcher.fetch(url, headers=headers)
        except ToolError as error:
            raise UnreadableFile(name, str(error)) from error
        if response.status == 304 and known:
            self.report.unchanged.append(name)
        elif response.status != 200:
            raise UnreadableFile(name, f"the server answered {response.status}")
        else:
            file_name = _file_name(URL(response.url), response.content_type)
            data = response.body
            check_size(name, len(data), self._max_bytes)
            if response.charset and response.content_type.startswith("text/"):
                data = await in_thread(lambda: response.text.encode())
            stamp = f"{current} {response.headers.get('etag', '')}"
            info = DocumentInfo(name, source=name, stamp=stamp, untrusted=True)
            try:
                await in_thread(self._ingest_bytes, data, file_name, info, known)
            except UnreadableFile as error:
                if known:
                    await index.write(scope, (), [name])
                raise UnreadableFile(name, error.reason) from error
            await self._writer.commit()
        await resolved(self._progress(Progress(1, 1, name)))

    async def path(self, source: str | os.PathLike[str], exclude: Sequence[str]) -> None:
        """Ingest a folder, or one file."""
        root = await in_thread(resolved_root, source)
        listing = await in_thread(lambda: Listing(root, exclude) if root.is_dir() else None)
        if listing is None:
            await in_thread(refuse_private, root)
        files = listing.files if listing else {str(root): await in_thread(root.stat)}
        prefix = storable(os.path.join(root, "") if listing else str(root))
        index, scope = self._writer.index, self._writer.scope
        known = {info.source: info for info in await index.documents(scope, source=prefix)}
        if listing is None and await in_thread(is_excluded, root, exclude):
            if prefix in known:
                self.report.removed.append(known[prefix].id)
                await index.write(scope, (), self.report.removed)
            return
        changed = await in_thread(self._changed, files, known, root, listing is not None)
        new = [info.id for info in changed.values() if info.source not in known]
        clashes = await index.documents(scope, new) if new else []
        if listing and (old_root := await in_thread(self._moved_from, clashes, root)):
            await self._adopt(old_root, root)
            self.report.unchanged.clear()
            await self.path(root, exclude)
            return
        taken = {info.id for info in clashes}
        done = len(files) - len(changed)
        await resolved(self._progress(Progress(done, len(files), "")))
        for path, info in changed.items():
            if info.id in taken:
                info = structs.replace(info, id=info.source)
            try:
                await in_thread(self._ingest_file, path, info, known.get(info.source))
            except UnreadableFile as error:
                if info.source in known:
                    await index.write(scope, (), [info.id])
                if listing is None:
                    raise
                self.report.failed[info.id] = error.reason
            done += 1
            if self._writer.is_full or done == len(files):
                await self._writer.commit()
            await resolved(self._progress(Progress(done, len(files), info.id)))
        if listing is not None:
            await in_thread(self._report_unlisted, listing, known, root)
            if self.report.removed:
                await index.write(scope, (), self.report.removed)

    def _settings_for(self, name: str) -> str:
        """What decides a file's chunks, besides its bytes."""
        suffix = os.path.splitext(name)[1]
        if suffix not in self._by_suffix:
            version = reader_version(name)
            self._by_suffix[suffix] = digest(self._settings, version) if version else self._settings
        return self._by_suffix[suffix]

    def _moved_from(self, clashes: list[DocumentInfo], root: Path) -> str:
        """A folder of the same name that is gone, if most of what both have is the same."""
        old_root = next((info.root for info in clashes if info.root), "")
        if not old_root or os.path.lexists(old_root):
            return ""
        shared = [info for info in clashes if info.root == old_root]
        same = 0
        for info in shared:
            with suppress(UnreadableFile):
                data = read_file(root.parent / info.id, self._max_bytes)
                versions = {self._settings, self._settings_for(info.id)}
                same += info.fingerprint in (self._writer.fingerprint(data, v) for v in versions)
        return old_root if same * 2 >= len(shared) else ""

    async def _adopt(self, old_root: str, root: Path) -> None:
        """Say that documents now come from `root`, so that a moved project keeps its index."""
        index, scope = self._writer.index, self._writer.scope
        moved = await index.documents(scope, source=os.path.join(old_root, ""))
        new_root = storable(str(root))
        for info in moved:
            source = new_root + info.source.removeprefix(old_root)
            self._writer.restamp(structs.replace(info, source=source, root=new_root, stamp=""))
        await self._writer.commit()

    def _changed(
        self,
        files: dict[str, os.stat_result],
        known: dict[str, DocumentInfo],
        root: Path,
        is_folder: bool,
    ) -> dict[str, DocumentInfo]:
        """The files that need reading."""
        changed = {}
        settled = time.time() - _TIMESTAMP_GRAIN
        folder = storable(str(root)) if is_folder else ""
        for path, status in files.items():
            source = storable(path)
            settings = self._settings_for(path)
            stamp = f"{settings} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            old = known.get(source)
            if old is not None and old.stamp == stamp:
                self._report_unchanged(old)
                continue
            changed[path] = DocumentInfo(
                old.id if old else _id_of(path, root),
                source=source,
                root=old.root if old else folder,
                stamp=stamp if status.st_ctime < settled else "",
            )
        return changed

    def _ingest_file(self, path: str, info: DocumentInfo, old: DocumentInfo | None) -> None:
        self._ingest_bytes(read_file(path, self._max_bytes), path, info, old)

    def _ingest_bytes(
        self, data: bytes, name: str, info: DocumentInfo, old: DocumentInfo | None
    ) -> None:
        fingerprint = self._writer.fingerprint(data, self._settings_for(name))
        if old is not None and old.fingerprint == fingerprint:
            if old.stamp != info.stamp:
                self._writer.restamp(structs.replace(old, stamp=info.stamp))
            self._report_unchanged(old)
            return
        try:
            document = extract_bytes(data, name)
        except PictureWithoutText:
            if not info.root:
                raise
            # It is kept with no text, so that a folder of photographs goes through OCR only once.
            self._writer.put(Document(info.id, ""), structs.replace(info, fingerprint=fingerprint))
            self.report.skipped[info.id] = _NO_TEXT
            return
        info = structs.replace(
            info,
            fingerprint=fingerprint,
            metadata=plain_metadata(document.metadata) | self._metadata,
            untrusted=info.untrusted or document.untrusted,
        )
        self._writer.put(document, info)
        (self.report.updated if old else self.report.added).append(info.id)
        if document.warnings:
            self.report.warnings[info.id] = "; ".join(document.warnings)

    def _report_unchanged(self, info: DocumentInfo) -> None:
        if not info.chunks and info.id.lower().endswith(IMAGE_SUFFIXES):
            self.report.skipped[info.id] = _NO_TEXT
        else:
            self.report.unchanged.append(info.id)

    def _report_unlisted(
        self, listing: Listing, known: dict[str, DocumentInfo], root: Path
    ) -> None:
        self.report.skipped.update({_id_of(p, root): why for p, why in listing.skipped.items()})
        self.report.failed.update({_id_of(p, root): why for p, why in listing.failed.items()})
        listed = set(map(storable, listing.files))
        unknown = tuple(storable(os.path.join(folder, "")) for folder in listing.failed)
        for source, info in known.items():
            if source not in listed and not source.startswith(unknown):
                # A file that was ingested on purpose stays, though this folder's rules ignore it.
                if info.root == storable(str(root)) or _is_gone(source):
                    self.report.removed.append(info.id)


def _id_of(path: str, root: Path) -> str:
    """From the root's own name on, so that citations are short and show no home folder."""
    return storable(Path(path).relative_to(root.parent).as_posix())


def _is_gone(path: str) -> bool:
    try:
        return not stat.S_ISREG(os.lstat(path).st_mode)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)


def _file_name(url: URL, content_type: str) -> str:
    """A name whose suffix says how to read the response."""
    name = url.name or "index"
    is_vague = content_type in ("text/plain", "application/octet-stream", "")
    suffix = mimetypes.guess_extension(content_type) or ""
    if (is_vague and is_supported(name)) or not is_supported(f"file{suffix}"):
        return name
    return PurePosixPath(name).stem + suffix
