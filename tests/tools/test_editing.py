"""Every tool that changes a text file leaves it saved as it was."""

import pytest

from tests.tools.calling import refused

TOOLKITS = ["files", "vault", "json", "calendar"]
PROSE = "Le café est très chaud, déjà prêt. Voilà une crème brûlée."
SAVED = [
    ("utf-8", "", "\r\n"),
    ("utf-8", "", "\r"),
    ("utf-8", "\ufeff", "\n"),
    ("utf-16-le", "\ufeff", "\r\n"),
    ("utf-16-be", "\ufeff", "\n"),
    ("utf-32-be", "\ufeff", "\n"),
    ("cp1252", "", "\r\n"),
]


@pytest.fixture(params=SAVED, ids=ascii)
def saved(request):
    encoding, mark, line_end = request.param
    return lambda text: (mark + text.replace("\n", line_end)).encode(encoding)


async def test_edit_file(kit, folder, saved):
    (file := folder / "a.txt").write_bytes(saved(f"{PROSE}\none\ntwo\n"))
    await kit.edit_file(path="a.txt", old="one\ntwo", new="été\n2")
    assert file.read_bytes() == saved(f"{PROSE}\nété\n2\n")


async def test_vault_append(kit, folder, saved):
    (file := folder / "a.md").write_bytes(saved(f"# A\n{PROSE}\n"))
    await kit.vault_append(note="a", content="été\n2")
    assert file.read_bytes() == saved(f"# A\n{PROSE}\n\nété\n2\n")


async def test_json_set(kit, folder, saved):
    text = f'{{\n\t"a": "{PROSE}",\n\t"b": "?"\n}}\n'
    (file := folder / "a.json").write_bytes(saved(text))
    await kit.json_set(path="a.json", keys=["b"], value="été")
    assert file.read_bytes() == saved(text.replace("?", "été"))


async def test_calendar_add_event(kit, folder, saved):
    before = (
        f"BEGIN:VCALENDAR\nVERSION:2.0\nBEGIN:VEVENT\nUID:1\nDESCRIPTION:{PROSE}\n"
        "a line that another program broke\nDTSTART:20250303T090000Z\nEND:VEVENT\n"
    )
    (file := folder / "a.ics").write_bytes(saved(f"{before}END:VCALENDAR\n"))
    for day in ("2025-03-04", "2025-03-05"):
        times = {"start": f"{day} 09:00", "end": f"{day} 10:00", "zone": "Europe/Paris"}
        await kit.calendar_add_event(path="a.ics", title="Tea", **times)
    data = file.read_bytes()
    assert data.startswith(saved(before))
    assert data.count(saved("\nBEGIN:VTIMEZONE\n").removeprefix(saved(""))) == 1
    events = await kit.calendar_events(path="a.ics", first=day, last=day, zone="UTC")
    assert "Wed 2025-03-05 08:00-09:00 | Tea" in events


async def test_a_letter_that_the_encoding_lacks_changes_nothing(kit, folder):
    (file := folder / "a.md").write_bytes(before := PROSE.encode("cp1252"))
    with refused("has no '猫'"):
        await kit.vault_append(note="a", content="猫")
    assert file.read_bytes() == before
