import asyncio
import os
import shutil
import sqlite3
import subprocess
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from retinue import ConfigurationError, StoreError
from retinue.core.net.fetch import Fetcher
from retinue.rag import Document, KnowledgeBase, UnreadableFile
from tests.rag.support import WordEmbedder, ids, write


@pytest.fixture
def kb():
    return KnowledgeBase(embedder=None, max_file_bytes=1_000)


async def test_an_unchanged_file_is_not_even_read(kb, tmp_path, monkeypatch):
    monkeypatch.setattr("retinue.rag.ingestion._TIMESTAMP_GRAIN", -1)
    write(tmp_path, {"a.md": "apples"})
    await kb.ingest(tmp_path)
    monkeypatch.setattr("retinue.rag.ingestion.read_file", None)
    assert str(await kb.ingest(tmp_path)) == "1 unchanged"


async def test_an_edit_that_keeps_size_and_time_is_seen(kb, tmp_path):
    file = write(tmp_path, {"a.md": "apples"}) / "a.md"
    before = file.stat()
    await kb.ingest(file)
    file.write_text("grapes")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (await kb.ingest(tmp_path)).updated == ["a.md"]


async def test_hidden_ignored_and_linked_files_stay_out(kb, tmp_path):
    names = (
        ".env .notes/a.md ~$lock.docx build/a.md a.log keep.log sub/a.md sub/b.md draft.md id_rsa"
    )
    docs = write(tmp_path / "docs", dict.fromkeys(names.split(), "text"))
    write(tmp_path, {".git/HEAD": "", ".gitignore": "*.log\n!\nbuild/\n", "outside/a.md": "secret"})
    write(docs, {".gitignore": "!keep.log", "sub/.gitignore": "/a.md\r\n"})
    (docs / "file.md").symlink_to(tmp_path / "outside/a.md")
    (docs / "folder").symlink_to(tmp_path / "outside")
    os.mkfifo(docs / "pipe.txt")
    report = await kb.ingest(docs, exclude=["draft*"])
    assert report.added == ["docs/keep.log", "docs/sub/b.md"]
    assert sorted(report.skipped) == ["docs/file.md", "docs/folder", "docs/id_rsa", "docs/pipe.txt"]

    assert (await kb.ingest(docs / "build")).added == ["build/a.md"]
    write(docs, {".gitignore": "draft.md"})
    assert (await kb.ingest(docs)).removed == ["docs/keep.log"]


async def test_bad_files_are_named_and_the_rest_goes_in(kb, tmp_path):
    files = {
        "a.pdf": "%PDF-1.4 no",
        "b.docx": "PK",
        "c.txt": "x" * 2_000,
        "d.json": "{",
        "Z.MD": "ok",
    }
    seen = []
    report = await kb.ingest(write(tmp_path / "docs", files), progress=seen.append)
    assert report.added == ["docs/Z.MD"]
    for name, reason in zip(
        files, ["damaged", "damaged", "too large", "not valid JSON"], strict=False
    ):
        assert reason in report.failed[f"docs/{name}"]
    assert [(step.done, step.total) for step in seen] == [(done, 5) for done in range(6)]
    with pytest.raises(UnreadableFile, match=r"a\.pdf: it is damaged"):
        await kb.ingest(tmp_path / "docs/a.pdf")


async def test_an_unreadable_file_is_withdrawn_and_an_unreadable_folder_is_not(
    kb, tmp_path, monkeypatch
):
    docs = write(tmp_path / "docs", {"a.json": "[1]", "sub/b.md": "b"})
    await kb.ingest(docs)
    scandir = os.scandir

    def refusing(locked):
        def scan(path):
            if path == str(locked):
                raise PermissionError(13, "Permission denied")
            return scandir(path)

        return scan

    write(docs, {"a.json": "[1,"})
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refusing(docs / "sub"))
        assert sorted((await kb.ingest(docs)).failed) == ["docs/a.json", "docs/sub"]
        patch.setattr(os, "scandir", refusing(docs))
        with pytest.raises(UnreadableFile, match="permission denied"):
            await kb.ingest(docs)
    shutil.rmtree(docs)
    for missing in (docs, ""):
        with pytest.raises(UnreadableFile):
            await kb.ingest(missing)
    assert ids(await kb.list()) == ["docs/sub/b.md"]


async def test_folders_of_one_name_keep_their_own_files(kb, tmp_path):
    write(tmp_path, {"one/docs/a.md": "apples", "two/docs/a.md": "bananas", "one/docs2/b.md": "b"})
    roots = [tmp_path / name for name in ("one/docs", "two/docs", "one/docs2")]
    await asyncio.gather(*map(kb.ingest, roots))
    await kb.add(Document("note", "note"))
    shutil.rmtree(tmp_path / "two")
    write(tmp_path, {"three/docs/a.md": "cherries"})
    await kb.ingest(tmp_path / "three/docs")
    assert str(await kb.ingest(roots[0])) == "1 unchanged"
    assert len(await kb.search("apples bananas cherries b note")) == 5


async def test_an_index_inside_its_folder_is_not_ingested(tmp_path):
    kb = KnowledgeBase(write(tmp_path, {"a.md": "apples"}) / "index", embedder=None)
    await kb.ingest(tmp_path)
    assert (await kb.ingest(tmp_path)).added == []


async def test_urls():
    async def page(request):
        if request.headers.get("If-None-Match") == '"1"':
            return web.Response(status=304)
        body = "<h1>Café</h1><p>Open daily.".encode("latin-1")
        return web.Response(
            body=body, content_type="text/html", charset="latin-1", headers={"ETag": '"1"'}
        )

    app = web.Application()
    app.router.add_get("/hours", page)
    async with TestServer(app) as server:
        url = str(server.make_url("/hours"))
        with pytest.raises(UnreadableFile, match="not a public address"):
            await KnowledgeBase(embedder=None).ingest(url)
        kb = KnowledgeBase(embedder=None, fetcher=Fetcher(allow=["127.0.0.1"]))
        assert (await kb.ingest(url)).added == (await kb.ingest(url)).unchanged == [url]
        with pytest.raises(UnreadableFile, match="answered 404"):
            await kb.ingest(url + "/gone")
    [hit] = await kb.search("cafe")
    assert (hit.text, hit.location, hit.untrusted) == ("# Café\n\nOpen daily.", "Café", True)


CRASH = """
import importlib, os, sys
from retinue.rag import KnowledgeBase, writing
from tests.rag.support import WordEmbedder

index, docs, module, name = sys.argv[1:]
module, calls = importlib.import_module(f"retinue.rag.indexes.{module}"), []
original = getattr(module, name)

def dying(*arguments):
    calls.append(1)
    return os._exit(9) if len(calls) == 4 else original(*arguments)

setattr(module, name, dying)
writing.BATCH_DOCUMENTS = 2
KnowledgeBase(index, embedder=WordEmbedder()).ingest_sync(docs)
"""


@pytest.mark.parametrize("place, replaced", [("database _insert", 2), ("keywords _document", 6)])
async def test_a_crash_leaves_each_file_old_or_new(tmp_path, place, replaced):
    index, docs = tmp_path / "index", tmp_path / "docs"
    async with KnowledgeBase(index, embedder=WordEmbedder()) as kb:
        await kb.ingest(write(docs, {f"{n}.md": "old" for n in range(6)}))
    write(docs, {f"{n}.md": "new" for n in range(6)})
    assert (
        subprocess.run([sys.executable, "-c", CRASH, index, docs, *place.split()]).returncode == 9
    )
    for strategy in ("keyword", "vector"):
        texts = sorted(hit.text for hit in await kb.search("old new", strategy=strategy))
        assert texts == ["new"] * replaced + ["old"] * (6 - replaced)
    assert len((await kb.ingest(docs)).updated) == 6 - replaced


async def test_the_keyword_index_is_rebuilt_and_a_newer_format_refused(tmp_path):
    async with KnowledgeBase(tmp_path, embedder=None) as kb:
        await kb.add(Document("a", "apples"))
        await kb.search("apples")
    (tmp_path / "keywords-2/unscoped/meta.json").write_text("damaged")
    async with await KnowledgeBase.open(tmp_path) as kb:
        assert ids(await kb.search("apples")) == ["a"]
    with sqlite3.connect(tmp_path / "knowledge.db") as db:
        db.execute("UPDATE state SET layout = ?", [b'{"format": 99}'])
    with pytest.raises(StoreError, match="Upgrade Retinue"):
        await kb.search("apples")


async def test_better_extractors_read_documents_again_and_leave_text(kb, tmp_path, monkeypatch):
    monkeypatch.setattr("retinue.rag.ingestion._TIMESTAMP_GRAIN", -1)
    docs = write(tmp_path / "docs", {"a.html": "<p>a", "b.md": "b"})
    await kb.ingest(docs)
    monkeypatch.setattr("retinue.rag.extractors.registry._VERSION", "next")
    report = await kb.ingest(docs)
    assert (report.updated, report.unchanged) == (["docs/a.html"], ["docs/b.md"])


async def test_exclude_holds_for_a_file_that_is_named_itself(kb, tmp_path):
    write(tmp_path, {"a.log": "apples"})
    await kb.ingest(tmp_path / "a.log")
    assert str(await kb.ingest(tmp_path / "a.log", exclude=["*.log"])) == "1 removed"
    assert str(await kb.ingest(tmp_path / "a.log", exclude=["*.log"])) == "no files"
    assert (await kb.ingest(tmp_path / "a.log", exclude=["*.md"])).added == ["a.log"]


@pytest.mark.parametrize("pattern", ["./drafts", "drafts\\", "../docs/drafts", "{root}/drafts"])
async def test_a_pattern_that_could_exclude_nothing_is_refused(kb, tmp_path, pattern):
    write(tmp_path, {"drafts/a.md": "apples"})
    with pytest.raises(ConfigurationError, match="can match nothing"):
        await kb.ingest(tmp_path, exclude=[pattern.format(root=tmp_path)])
    assert await kb.list() == []


async def test_progress_may_be_async(kb, tmp_path):
    write(tmp_path, {"a.md": "apples"})
    seen = []

    async def progress(step):
        seen.append(step.done)

    await kb.ingest(tmp_path, progress=progress)
    assert seen == [0, 1]


async def test_a_url_is_limited_like_a_file_and_its_password_is_not_kept():
    async def page(request):
        return web.Response(text="apples " * int(request.query["n"]))

    app = web.Application()
    app.router.add_get("/a", page)
    kb = KnowledgeBase(embedder=None, fetcher=Fetcher(allow=["127.0.0.1"]), max_file_bytes=100)
    async with TestServer(app) as server:
        url = str(server.make_url("/a?n=1"))
        assert (await kb.ingest(url.replace("://", "://:token@"))).added == [url]
        with pytest.raises(UnreadableFile, match="too large"):
            await kb.ingest(f"{url}00")


async def test_a_misspelt_format_is_not_taken_for_markdown(kb):
    with pytest.raises(ConfigurationError, match="'python'"):
        await kb.add(Document("a", "# a comment", format="python"))
