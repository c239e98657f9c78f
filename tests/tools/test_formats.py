import json
import tomllib

import pytest

from tests.tools.calling import refused

TOOLKITS = ["json", "config", "xml"]


async def test_json(kit, folder):
    data = {"items": [{"name": "é", "price": 5}, {"name": "b", "price": 20}]}
    (file := folder / "a.json").write_text(json.dumps(data, indent=4), "utf-8-sig")
    outline = '@: object\nitems: list of 2\nitems[]: object\nitems[].name: "é"\nitems[].price: 5'
    assert await kit.json_outline(path="a.json") == outline
    assert await kit.json_query(path="a.json", query="items[?price < `10`].name") == '["é"]'
    (folder / "s.json").write_text('{"required": ["meta"]}')
    assert "'meta' is a required" in await kit.json_validate(path="a.json", schema="s.json")
    await kit.json_set(path="a.json", keys=["meta", "by"], value=None)
    assert (
        file.read_text("utf-8-sig") == json.dumps({**data, "meta": {"by": None}}, indent=4) + "\n"
    )
    assert await kit.json_validate(path="a.json", schema="s.json") == "It is valid."
    with refused("leads nowhere"):
        await kit.json_set(path="a.json", keys=["items", 9, "x"], value=1)


async def test_setting_a_value_leaves_the_other_numbers_as_they_were(kit, folder):
    others = '"rate": 0.123456789012345678901, "prices": [1.10, -2E3, 1e400], "text": "1.10"'
    (file := folder / "a.json").write_text(f'{{{others}, "tax": 0.10}}')
    await kit.json_set(path="a.json", keys=["tax"], value=0.25)
    assert file.read_text() == f'{{{others}, "tax": 0.25}}\n'
    with refused("leads nowhere"):
        await kit.json_set(path="a.json", keys=["rate", 0], value=1)


async def test_setting_a_value_drops_no_other(kit, folder):
    (file := folder / "a.json").write_text(twice := '{"//": "one", "//": "two", "n": 1}')
    with refused("'//' twice"):
        await kit.json_set(path="a.json", keys=["n"], value=2)
    assert file.read_text() == twice
    file.write_text(r'{"text": "\u00e9 \ud83d", "n": 1}')
    await kit.json_set(path="a.json", keys=["n"], value=2)
    assert file.read_text() == r'{"text": "\u00e9 \ud83d", "n": 2}' + "\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"n": [3.10, 12345678901234567.89, 2.5], "id": "1e3"}'),
        ("a.jsonl", '{"n": [3.10, 12345678901234567.89, 2.5], "id": "1e3"}'),
        ("a.yaml", "n: [3.10, 12345678901234567.89, 2.5]\nid: '1e3'"),
        ("a.toml", "n = [+3.10, 12_345_678_901_234_567.89, 2.5]\nid = '1e3'"),
    ],
)
async def test_numbers_keep_their_digits(kit, folder, name, text):
    (folder / name).write_text(text)
    top = "[0]" if name.endswith(".jsonl") else "@"
    whole = '{"n":[3.10,12345678901234567.89,2.5],"id":"1e3"}'
    assert await kit.json_query(path=name, query=top) == whole
    found = await kit.json_query(path=name, query=f"{top}.[min(n[?@ > `3`]), sum(n[?@ == `3.1`])]")
    assert found == "[3.10,3.1]"
    assert "n[]: 3.10" in await kit.json_outline(path=name)
    for to in ("b.json", "b.yaml", "b.toml")[: 3 if top == "@" else 2]:
        await kit.config_convert(path=name, to=to)
        assert await kit.config_query(path=to, query=top) == whole


async def test_what_json_cannot_hold_is_not_converted(kit, folder):
    (folder / "a.yaml").write_text("most: .inf\nsmall: 1e-7\n1.10: new")
    with refused("not JSON compliant"):
        await kit.config_convert(path="a.yaml", to="a.json")
    await kit.config_convert(path="a.yaml", to="b.yaml")
    assert (folder / "b.yaml").read_text() == "most: .inf\nsmall: 1.0e-7\n'1.10': new\n"


async def test_json_lines_and_mistakes(kit, folder):
    (folder / "a.jsonl").write_text('{"n": 1}\n\n{"n": 2}\n')
    assert await kit.json_query(path="a.jsonl", query="sum([].n)") == "3"
    (folder / "a.jsonl").write_text('{"n": 1}\n{n}\n')
    with refused("Line 2"):
        await kit.json_query(path="a.jsonl", query="@")
    (folder / "deep.json").write_text("[" * 100_000)
    with refused("nested too deeply"):
        await kit.json_outline(path="deep.json")


async def test_yaml_and_toml(kit, folder):
    (folder / "a.yml").write_text("on: {ports: [22:22], debug: true, n: 1.5}\n")
    expected = {"on": {"ports": ["22:22"], "debug": True, "n": 1.5}}
    assert json.loads(await kit.config_query(path="a.yml")) == expected
    await kit.config_convert(path="a.yml", to="a.toml")
    assert tomllib.loads((folder / "a.toml").read_text()) == expected
    await kit.config_convert(path="a.toml", to="b.yaml")
    assert await kit.config_query(path="b.yaml", query="on.ports[0]") == '"22:22"'
    (folder / "bad.yml").write_text("a: !!python/name:os.getcwd")
    with refused("line 1"):
        await kit.config_query(path="bad.yml")


async def test_xml(kit, folder):
    books = '<b year="1999"><t>Old</t></b><!-- c --><b year="2020"><t>Café</t></b>'
    text = f'<?xml version="1.0" encoding="iso-8859-1"?><l xmlns="urn:x">{books}</l>'
    (folder / "a.xml").write_text(text, "latin-1")
    assert await kit.xml_outline(path="a.xml") == "/l (1)\n/l/b (2)\n/l/b/@year (2)\n/l/b/t (2)"
    assert await kit.xml_query(path="a.xml", xpath="//b[@year>2000]/t") == "<t>Café</t>"
    assert await kit.xml_query(path="a.xml", xpath="count(//b)") == "2"


async def test_xml_entities_read_no_file_and_do_not_explode(kit, folder):
    secret = (folder.parent / "outside.txt").as_uri()
    laughs = (
        "".join(f'<!ENTITY e{n} "{f"&e{n + 1};" * 10}">' for n in range(9)) + '<!ENTITY e9 "ha">'
    )
    for entities in (f'<!ENTITY e0 SYSTEM "{secret}">', laughs):
        (folder / "a.xml").write_text(f"<!DOCTYPE a [{entities}]><a>&e0;</a>")
        with refused("(?i)entity"):
            await kit.xml_query(path="a.xml", xpath="/a")
