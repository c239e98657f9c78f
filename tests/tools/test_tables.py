import random
from datetime import date, timedelta

import openpyxl
import pytest

from tests.tools.calling import refused

TOOLKITS = ["csv", "excel"]
TOTALS = "SELECT sum(amount) AS total, max(day) AS last, count(*) AS n FROM data"


@pytest.mark.parametrize(
    "data",
    [
        b"name,day,amount\nAnn,2024-01-31,1200.5\nBo,2024-02-01,-3\n",
        "name,day,amount\n,,$\nAnn,2024-01-31,１２００．５\nBo,2024-02-01,-3\n".encode(),
        b"Name;Day;Amount\r\nAnn;31.01.2024;1.200,50\r\nBo;01.02.2024;-3\r\n",
        b'Sales report\n\nname,day,amount\nAnn,1/31/2024,"$1,200.50"\n,,\nBo,2/1/2024,($3.00)\n',
        b"name,day,amount\nAnn,31 Jan 2024,1 200.5\nBo,1 February 2024,3-\nTotal,,1197.5\n",
        'name\tday\tamount\nAnn\t"Jan 31, 2024"\t1200,5 €\nBo\t01-Feb-24\t−3 €\n'.encode("utf-16"),
    ],
)
async def test_a_table_as_people_save_it(kit, folder, data):
    (folder / "a.csv").write_bytes(data)
    assert (await kit.csv_query(path="a.csv", sql=TOTALS)).splitlines()[
        1
    ] == "1197.5 | 2024-02-01 | 2"


@pytest.mark.parametrize("seed", range(8))
async def test_any_spelling_gives_the_same_values(kit, folder, seed):
    rng = random.Random(seed)
    rows = [
        (rng.randrange(-(10**9), 10**9), date(2020, 1, 1) + timedelta(rng.randrange(999)))
        for _ in range(40)
    ]
    marks = str.maketrans(",.", rng.choice([",.", ".,", " ,", "'."]))
    form = rng.choice(["%d/%m/%Y", "%m/%d/%y", "%Y/%m/%d", "%d %B %Y"])
    lines = [f"{cents / 100:,.2f}".translate(marks) + f";{day:{form}}" for cents, day in rows]
    (folder / "a.csv").write_text("\n".join(["amount;day", *lines]))
    found = await kit.csv_query(path="a.csv", sql="SELECT round(amount * 100), day FROM data")
    assert found.splitlines()[1:] == [f"{cents} | {day}" for cents, day in rows]


async def test_ambiguity_stops_only_the_queries_that_it_affects(kit, folder):
    (folder / "a.csv").write_text('name,day,amount\nAnn,01/02/2024,"1,234"\n')
    assert await kit.csv_query(path="a.csv", sql="SELECT name FROM data") == "name\nAnn"
    with refused("'1,234' in amount, line 2.*`decimal`"):
        await kit.csv_query(path="a.csv", sql="SELECT sum(amount) FROM data")
    with refused("01/02/2024.*`dates`"):
        await kit.csv_query(path="a.csv", sql=TOTALS, decimal=".")
    found = await kit.csv_query(path="a.csv", sql=TOTALS, decimal=",", dates="day first")
    assert found.endswith("1.234 | 2024-02-01 | 1")


async def test_types_come_from_every_row(kit, folder):
    rows = [f"{n},0{n},{n},{n},{10**20 + n}" for n in range(1, 3_000)]
    (folder / "a.csv").write_text("\n".join(["n,zip,mixed,gaps,id", *rows, "0.5,1,lots,N/A,1"]))
    described = await kit.csv_describe(path="a.csv")
    for line in (
        "3,000 rows",
        "n | REAL",
        "zip | TEXT",
        "gaps | INTEGER | 1 | 1 | 2999 | 1500",
        "id | TEXT",
    ):
        assert line in described
    assert "[mixed is text, because line 3001 holds 'lots'." in described


async def test_read_join_and_notice_a_change(kit, folder):
    (folder / "a.csv").write_text("Stock\nid,item\n1,pen\n2,ink\n")
    (folder / "b.csv").write_text("id,price\n2,5\n")
    assert await kit.csv_read(path="a.csv", start=4) == "Title: Stock\n# | id | item\n4 | 2 | ink"
    query = {
        "path": "a.csv",
        "sql": "SELECT item, price FROM data JOIN p USING (id)",
        "join": {"p": "b.csv"},
    }
    assert await kit.csv_query(**query) == "item | price\nink | 5"
    (folder / "b.csv").write_text("id,price\n1,70\n")
    assert await kit.csv_query(**query) == "item | price\npen | 70"
    for sql in ("DELETE FROM data", "ATTACH 'x.db' AS x"):
        with refused("readonly|another file"):
            await kit.csv_query(path="a.csv", sql=sql)
    with refused("no such column: itme"):
        await kit.csv_query(path="a.csv", sql='SELECT sum("itme") FROM data')


async def test_bad_tables_say_why(kit, folder):
    for text, reason in {
        "": "no rows",
        "a,b\n1,2\n3,4\n5,6,7\n": "Line 4 has 3",
        'a,b\n1,"2\n': "never closed",
    }.items():
        (folder / "a.csv").write_text(text)
        with refused(reason):
            await kit.csv_describe(path="a.csv")


async def test_written_text_stays_text(kit, folder):
    rows = [["=1+1", -5], ["@x", "-2.5"], ["é,\n", None]]
    await kit.csv_write(path="a.csv", columns=["+a", "b"], rows=rows)
    assert (
        folder / "a.csv"
    ).read_bytes().decode() == "\ufeff'+a,b\r\n'=1+1,-5\r\n'@x,-2.5\r\n\"é,\n\",\r\n"
    await kit.excel_write(
        path="a.xlsx", sheets=[{"name": "S", "columns": ["=a", "b"], "rows": rows}]
    )
    sheet = openpyxl.load_workbook("a.xlsx")["S"]
    assert [(sheet[a].value, sheet[a].data_type) for a in ("A1", "A2", "B2")] == [
        ("=a", "s"),
        ("=1+1", "s"),
        (-5, "n"),
    ]
    with refused("Row 1 has 1 cells"):
        await kit.csv_write(path="b.csv", columns=["a", "b"], rows=[[1]])


async def test_workbooks(kit, folder):
    workbook = openpyxl.Workbook()
    workbook.active.append(["notes"])
    sales = workbook.create_sheet("Sales")
    for row in (["Q1"], [], ["day", "amount"], [date(2024, 1, 2), 1.125], [date(2024, 2, 1), 2]):
        sales.append(row)
    workbook.save("a.xlsx")
    assert (await kit.excel_sheets(path="a.xlsx")).endswith("Sales | 2 | day, amount")
    assert (await kit.excel_read(path="a.xlsx", sheet="sales")).endswith("5 | 2024-02-01 | 2")
    await kit.excel_update(path="a.xlsx", sheet="Sales", cells={"B5": 10, "A1": "=x"}, to="b.xlsx")
    assert (await kit.excel_query(path="b.xlsx", sheet="Sales", sql=TOTALS)).endswith(
        "11.125 | 2024-02-01 | 2"
    )
    assert openpyxl.load_workbook("b.xlsx")["Sales"]["A1"].data_type == "s"
    with refused("only Sheet, Sales"):
        await kit.excel_read(path="a.xlsx", sheet="Costs")
    with refused("address"):
        await kit.excel_update(path="a.xlsx", cells={"A:Z": 1}, to="c.xlsx")
    assert not (folder / "c.xlsx").exists()


@pytest.mark.parametrize("code", ["01234", "+4930123456", "030 123 456", "1234567890123456789012"])
async def test_codes_are_not_numbers(kit, folder, code):
    (folder / "a.csv").write_text(f"name,code\nAnn,12\nBo,{code}\n")
    assert await kit.csv_query(path="a.csv", sql="SELECT code FROM data") == f"code\n12\n{code}"


async def test_a_missing_column_names_those_that_exist(kit):
    notes = {"name": "Notes", "columns": ["Read me"], "rows": [["See the next sheet"]]}
    sales = {"name": "Sales", "columns": ["city"], "rows": [["Ely"]]}
    await kit.excel_write(path="a.xlsx", sheets=[notes, sales])
    with refused("no such column: city. The columns of data are: Read me"):
        await kit.excel_query(path="a.xlsx", sql="SELECT city FROM data")


async def test_a_number_too_long_for_a_workbook_keeps_its_digits(kit, folder):
    sheet = {"name": "a", "columns": ["id", "n"], "rows": [[12345678901234567891, 10**15 - 1]]}
    await kit.excel_write(path="a.xlsx", sheets=[sheet])
    [_, row] = openpyxl.load_workbook(folder / "a.xlsx").active.values
    assert row == ("12345678901234567891", 10**15 - 1)
