import os
import socket
import sqlite3
import subprocess
import time
import uuid
from contextlib import closing
from urllib.parse import urlsplit

import asyncpg
import pytest
import redis

from retinue import Agent, ConfigurationError, OutcomeUnknown
from retinue.testing import ScriptedModel
from retinue.tools import DuckDB, Postgres, Redis, SQLite
from tests.tools.calling import Caller, refused

TOOLKITS = ["sqlite", "duckdb"]
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "


@pytest.fixture
def shop(folder):
    with closing(sqlite3.connect("a?b.db")) as connection:
        connection.executescript("CREATE TABLE t(n, s); INSERT INTO t VALUES (1, 'a|b'), (2, NULL)")
    return "a?b.db"


async def test_sqlite_reads(kit, shop):
    assert await kit.sqlite_schema(path=shop) == "CREATE TABLE t(n, s)"
    rows = await kit.sqlite_query(path=shop, sql="SELECT * FROM t WHERE n > ?", parameters=[0])
    assert rows == "n | s\n1 | a\\|b\n2 | NULL"
    endless = await kit.sqlite_query(path=shop, sql=ENDLESS + "SELECT i FROM n")
    assert "\n200\n[There is more." in endless
    with refused("0.05 seconds"):
        await Caller(SQLite(timeout=0.05)).sqlite_query(
            path=shop, sql=ENDLESS + "SELECT max(i) FROM n"
        )


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM t",
        "WITH x AS (SELECT 1) UPDATE t SET n = 0",
        "SELECT 1; DROP TABLE t",
        "ATTACH 'made.db' AS other",
        "VACUUM INTO 'made.db'",
        "PRAGMA query_only = OFF",
        "SELECT zeroblob(1e9)",
    ],
)
async def test_sqlite_is_read_only(kit, shop, folder, sql):
    before = (folder / shop).read_bytes()
    with refused("."):
        await kit.sqlite_query(path=shop, sql=sql)
    assert (os.listdir(folder), (folder / shop).read_bytes()) == ([shop], before)


async def test_sqlite_writes_only_when_allowed_and_approved(kit, shop):
    assert kit.agent.setup.tools.tools["sqlite_execute"].hidden
    with refused("write=True"):
        await kit.sqlite_execute(path=shop, sql="DELETE FROM t")
    writer = Caller(SQLite(write=True))
    assert "changed: 1" in await writer.sqlite_execute(path=shop, sql="DELETE FROM t WHERE n = 1")
    assert writer.asked == ["sqlite_execute"]
    assert await kit.sqlite_query(path=shop, sql="SELECT n FROM t") == "n\n2"


async def test_duckdb_over_several_formats(kit, folder):
    (folder / "o.csv").write_text("id;day;total\n1;31.01.2024;1.200,50\n2;01.02.2024;3,25\n")
    (folder / "c.jsonl").write_text('{"id": 1, "name": "Ann"}\n{"id": 2, "name": "Bo"}\n')
    files = {"o": "o.csv", "c": "c.jsonl"}
    join = "SELECT name, day, total FROM o JOIN c USING (id) ORDER BY id;"
    assert (
        await kit.duckdb_export(sql=join, files=files, to="j.parquet")
        == "Wrote 2 rows to j.parquet."
    )
    assert "data | day | DATE" in await kit.duckdb_describe(path="j.parquet")
    sql = "SELECT name, month(day) AS m, total, total FROM j"
    rows = await kit.duckdb_query(sql=sql, files={"j": "j.parquet"})
    assert rows.splitlines()[1:] == ["Ann | 1 | 1200.5 | 1200.5", "Bo | 2 | 3.25 | 3.25"]


async def test_duckdb_files_are_read_only(kit, folder):
    import duckdb

    with duckdb.connect("a.duckdb") as connection:
        connection.execute("CREATE TABLE t AS SELECT 7 AS n; CREATE SEQUENCE s")
    files = {"a": "a.duckdb"}
    assert await kit.duckdb_query(sql="FROM a.t", files=files) == "n\n7"
    (folder / ".env").write_text("TOP SECRET")
    for sql in (
        "DELETE FROM a.t",
        "SELECT nextval('a.s')",
        "COPY a.t TO 'a.duckdb'",
        "SELECT 1; SET enable_external_access = true",
        "FROM read_text('../outside.txt')",
        "FROM read_text('.env')",
        "FROM glob('../*')",
    ):
        with refused("."):
            await kit.duckdb_query(sql=sql, files=files)
    with refused("0.1 seconds"):
        await Caller(DuckDB(timeout=0.1)).duckdb_query(
            sql=ENDLESS + "SELECT max(i) FROM n", files={}
        )


@pytest.fixture
async def owner_url(postgres_url):
    """A role that may write, so that only the transaction keeps it from doing so."""
    role = f"role_{uuid.uuid4().hex}"
    admin = await asyncpg.connect(postgres_url)
    await admin.execute(f"""
        CREATE TABLE t (id serial PRIMARY KEY, day date, name text);
        INSERT INTO t (day, name) VALUES ('2024-01-31', 'Ann');
        CREATE FUNCTION wipe() RETURNS void AS 'DELETE FROM t' LANGUAGE sql;
        CREATE ROLE {role} LOGIN PASSWORD 'test' IN ROLE pg_read_all_data, pg_write_all_data
    """)
    yield f"postgresql://{role}:test@{postgres_url.rpartition('@')[2]}"
    await admin.execute(f"DROP ROLE {role}")
    await admin.close()


async def test_postgres(owner_url, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", owner_url)
    kit = Caller("postgres")
    assert await kit.postgres_schema() == "t(id integer, day date, name text; PRIMARY KEY (id))"
    sql = "SELECT * FROM t WHERE day = $1 AND id = $2"
    rows = await kit.postgres_query(sql=sql, parameters=["2024-01-31", 1])
    assert rows == "id | day | name\n1 | 2024-01-31 | Ann"
    assert "There is more" in await kit.postgres_query(sql="SELECT generate_series(1, 1000000000)")
    for sql in (
        "DELETE FROM t",
        "SELECT wipe()",
        "SELECT nextval('t_id_seq')",
        "COMMIT; DELETE FROM t",
        "WITH gone AS (DELETE FROM t RETURNING 1) SELECT * FROM gone",
        "DO $$ BEGIN SET TRANSACTION READ WRITE; DELETE FROM t; COMMIT; END $$",
    ):
        with refused("PostgreSQL says"):
            await kit.postgres_query(sql=sql)
    with refused("timeout"):
        await Caller(Postgres(timeout=0.5)).postgres_query(sql="SELECT pg_sleep(30)")
    with refused("write=True"):
        await kit.postgres_execute(sql="DELETE FROM t")
    writer = Caller(Postgres(write=True))
    assert (
        await writer.postgres_execute(sql="UPDATE t SET name = $1", parameters=["Bo"]) == "UPDATE 1"
    )
    await writer.postgres_execute(
        sql="INSERT INTO t (name) SELECT generate_series(1, 300) RETURNING id"
    )
    assert (
        await kit.postgres_query(sql="SELECT count(*), max(name) FROM t") == "count | max\n301 | Bo"
    )


@pytest.mark.parametrize(
    "grant",
    [
        "pg_read_all_data",
        "SELECT (data) ON retinue_entries",
        "DELETE ON retinue_conversations",
    ],
)
async def test_postgres_refuses_a_role_that_reaches_a_store(postgres_url, owner_url, grant):
    async with Agent(ScriptedModel("Noted."), store=postgres_url) as agent:
        await agent.conversation("ann").chat("I am Ann")
    role = urlsplit(owner_url).username
    admin = await asyncpg.connect(postgres_url)
    await admin.execute(f"REVOKE pg_read_all_data, pg_write_all_data FROM {role}")
    await admin.execute(f"GRANT SELECT ON t TO {role}")
    try:
        kit = Caller(Postgres(owner_url))
        assert await kit.postgres_query(sql="SELECT name FROM t") == "name\nAnn"
        await admin.execute(f"GRANT {grant} TO {role}")
        with refused("Retinue's own tables"):
            await kit.postgres_query(sql="SELECT 1")
    finally:
        await admin.execute(f"DROP OWNED BY {role}")
        await admin.close()


async def test_postgres_tells_a_refused_commit_from_a_lost_one(postgres_url, owner_url):
    owner = await asyncpg.connect(postgres_url)
    await owner.execute("""
        CREATE FUNCTION at_commit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF NEW.name = 'refused' THEN RAISE 'Not that name'; END IF;
            PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(5);
            RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER late AFTER UPDATE ON t INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION at_commit()""")
    toolkit = Postgres(owner_url, write=True)
    with refused("Not that name"):
        await toolkit.postgres_execute("UPDATE t SET name = 'refused'")
    with pytest.raises(OutcomeUnknown):
        await toolkit.postgres_execute("UPDATE t SET name = 'lost'")
    await owner.close()


async def test_a_failed_sqlite_statement_changes_nothing(folder):
    kit = Caller(SQLite(write=True))
    await kit.sqlite_execute(path="a.db", sql="CREATE TABLE t (n UNIQUE)")
    sql = "WITH v AS (VALUES (1), (1)) INSERT OR FAIL INTO t SELECT * FROM v"
    with refused("UNIQUE"):
        await kit.sqlite_execute(path="a.db", sql=sql)
    assert await kit.sqlite_query(path="a.db", sql="SELECT count(*) AS n FROM t") == "n\n0"


async def test_postgres_refuses_a_superuser(postgres_url):
    with refused("superuser"):
        await Caller(Postgres(postgres_url)).postgres_query(sql="SELECT 1")
    allowed = Caller(Postgres(postgres_url, allow_superuser=True))
    assert await allowed.postgres_query(sql="SELECT 1 AS n") == "n\n1"


@pytest.fixture
def redis_url(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        while server.poll() is None:
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.01)
        yield f"redis://127.0.0.1:{port}"
        server.kill()


@pytest.mark.program("redis-server")
async def test_redis(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        client.hset("u:hash", "name", "Ann")
        client.rpush("u:list", *range(50))
        client.sadd("u:set", "b", "a")
        client.zadd("u:zset", {"a": 1.5})
        client.xadd("log", {"k": "v"}, id="1-1")
    kit, writer = Caller(Redis(redis_url)), Caller(Redis(redis_url, write=True))
    assert await kit.redis_keys(pattern="u:*") == "u:hash\nu:list\nu:set\nu:zset"
    assert await kit.redis_get(key="u:hash") == "hash\nname: Ann"
    assert await kit.redis_get(key="u:set") == "set\na\nb"
    assert await kit.redis_get(key="u:zset") == "zset\na: 1.5"
    assert await kit.redis_get(key="log") == "stream\n1-1: {'k': 'v'}"
    assert (await kit.redis_get(key="u:list")).endswith("39\n[Go on with cursor=40.]")
    assert (await kit.redis_get(key="u:list", cursor=40)).endswith("48\n49")
    with refused("write=True"):
        await kit.redis_set(key="s", value="v")
    await writer.redis_set(key="s", value="v\r\nFLUSHALL")
    assert await kit.redis_get(key="s") == "string\nv\r\nFLUSHALL"
    with refused("exists already"):
        await writer.redis_set(key="s", value="w")
    assert await writer.redis_delete(keys=["s", "u:*"]) == "Deleted 1 of 2 keys."
    assert writer.asked == ["redis_delete"]
    await kit.agent.close()
    await writer.agent.close()


async def test_an_agents_own_store_is_not_opened(kit, folder):
    async with Agent(tools=["todo"], store="sqlite:///store.db") as agent:
        await agent.conversation("ann").call("todo_list")
    with refused("own store"):
        await kit.sqlite_schema(path="store.db")


async def test_duckdb_says_what_it_left_out_of_a_table(kit, folder):
    (folder / "a.csv").write_text("name,n\nAnn,1\nBo,#DIV/0!\nCy,2\nTotal,3\n")
    asked = {"sql": "SELECT * FROM a", "files": {"a": "a.csv"}}
    for text in (await kit.duckdb_query(**asked), await kit.duckdb_export(to="a.jsonl", **asked)):
        assert "Line 5 is left out" in text and "#DIV/0!" in text


async def test_postgres_runs_a_write_past_the_rows_that_it_shows(owner_url, postgres_url):
    admin = await asyncpg.connect(postgres_url)
    await admin.execute("""CREATE FUNCTION enrol(int) RETURNS int AS
        'INSERT INTO t (name) VALUES ($1) RETURNING id' LANGUAGE sql""")
    await admin.close()
    kit = Caller(Postgres(owner_url, write=True))
    await kit.postgres_execute(sql="SELECT enrol(n) FROM generate_series(1, 500) n")
    assert await kit.postgres_query(sql="SELECT count(*) FROM t") == "count\n501"
    for last in (201, 500):
        await kit.postgres_execute(sql=f"UPDATE t SET name = 'x' WHERE id <= {last} RETURNING id")
        changed = await kit.postgres_query(sql="SELECT count(*) FROM t WHERE name = 'x'")
        assert changed == f"count\n{last}"


@pytest.mark.program("redis-server")
async def test_a_redis_stream_is_read_to_its_end(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        for number in range(50):
            client.xadd("log", {"n": number})
    kit = Caller(Redis(redis_url))
    assert (await kit.redis_get(key="log")).endswith("{'n': '10'}\n[Go on with cursor=40.]")
    rest = await kit.redis_get(key="log", cursor=40)
    assert rest.count("\n") == 10 and rest.endswith("{'n': '0'}")
    await kit.agent.close()


@pytest.mark.parametrize("timeout", [0, float("nan")])
def test_a_time_limit_cannot_be_turned_off_by_accident(timeout):
    for toolkit in (SQLite, DuckDB, lambda timeout: Postgres("postgresql://", timeout=timeout)):
        with pytest.raises(ConfigurationError, match="timeout must be above zero"):
            toolkit(timeout=timeout)
