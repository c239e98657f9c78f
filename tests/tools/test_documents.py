import io
import zipfile

import docx
import pptx
import pypdf
from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from PIL import Image
from reportlab.pdfgen.canvas import Canvas

from retinue import Agent
from tests.tools.calling import refused

TOOLKITS = ["pdf", "word", "powerpoint", "vault"]
MARKDOWN = """# Report

Sales **rose** by 5 € & <img src="../outside.txt"/>.

1. First
   - inner

| City | Total |
|---|---|
| Köln | 12 |

```
x = 1
```
"""


def pages(path):
    return [page.extract_text().strip() for page in pypdf.PdfReader(path).pages]


async def test_a_pdf_is_made_read_and_searched(kit):
    await kit.pdf_create(path="a.pdf", markdown=MARKDOWN)
    text = await kit.pdf_read(path="a.pdf")
    for part in ("Report", '5 € & <img src="../outside.txt"/>', "Köln", "x = 1"):
        assert part in text
    assert "Sales rose by" in await kit.pdf_search(path="a.pdf", phrase="sales  ROSE")
    assert await kit.pdf_search(path="a.pdf", phrase="fell") == "It does not occur."
    with refused("cannot print '日本'"):
        await kit.pdf_create(path="b.pdf", markdown="日本")


async def test_pages_are_joined_split_and_viewed(kit, folder):
    canvas = Canvas("a.pdf")
    canvas.setTitle("Letters")
    for letter in "ABC":
        canvas.drawString(99, 99, letter)
        canvas.bookmarkPage(letter)
        canvas.addOutlineEntry(letter, letter)
        canvas.showPage()
    canvas.save()
    info = await kit.pdf_info(path="a.pdf")
    assert all(line in info for line in ("Pages: 3", "Title: Letters", "- C (page 3)"))
    await kit.pdf_extract_pages(path="a.pdf", pages="2-, 1", to="b.pdf")
    await kit.pdf_merge(paths=["a.pdf", "b.pdf"], to="c.pdf")
    assert pages("c.pdf") == list("ABCBCA")
    assert "[page 3]\nA" in await kit.pdf_read(path="b.pdf")
    with refused("within 1-3"):
        await kit.pdf_extract_pages(path="a.pdf", pages="4", to="d.pdf")
    (folder / "bad.pdf").write_text("no")
    with refused("."):
        await kit.pdf_read(path="bad.pdf")
    attachment = Agent(tools=["pdf"]).setup.tools.tools["pdf_view_page"].function("a.pdf", 2)
    picture = Image.open(io.BytesIO(attachment.data)).convert("L")
    assert (picture.height, picture.getextrema()) == (1_600, (0, 255))


async def test_forms(kit):
    canvas = Canvas("a.pdf")
    canvas.acroForm.textfield(name="who")
    canvas.acroForm.checkbox(name="agree", y=99)
    canvas.showPage()
    canvas.save()
    await kit.pdf_fill_form(path="a.pdf", values={"who": "Ann", "agree": "/Yes"}, to="b.pdf")
    fields = await kit.pdf_form_fields(path="b.pdf")
    assert "who | Ann" in fields
    assert "agree | /Yes" in fields
    for values, reason in (({"nope": ""}, "no field"), ({"agree": "yes"}, "one of")):
        with refused(reason):
            await kit.pdf_fill_form(path="a.pdf", values=values, to="c.pdf")


async def test_word(kit):
    await kit.word_create(path="a.docx", markdown=MARKDOWN)
    made = docx.Document("a.docx")
    assert [p.style.name for p in made.paragraphs[:4]] == [
        "Heading 1",
        "Normal",
        "List",
        "List Bullet 2",
    ]
    made.sections[0].header.paragraphs[0].text = "Report header"
    made.save("a.docx")
    changes = {"s rose b": "s fell b", "Köln": "Report", "Report": "Köln"}
    assert "Replacements: 4" in await kit.word_replace(
        path="a.docx", replacements=changes, to="b.docx"
    )
    changed = docx.Document("b.docx")
    assert changed.sections[0].header.paragraphs[0].text == "Köln header"
    assert changed.tables[0].cell(1, 0).text == "Report"
    assert "Sales fell by 5 €" in await kit.word_read(path="b.docx")
    with refused("does not occur"):
        await kit.word_replace(path="a.docx", replacements={"zebra": ""}, to="c.docx")


async def test_powerpoint(kit):
    Image.new("RGB", (300, 900)).save("p.png")
    slides = [
        {"title": "For [client]"},
        {"title": "Plan", "bullets": ["Grow", "  Fast"], "image": "p.png", "notes": "Smile"},
    ]
    await kit.powerpoint_create(path="a.pptx", slides=slides)
    await kit.powerpoint_replace(path="a.pptx", replacements={"[client]": "Acme"}, to="b.pptx")
    text = await kit.powerpoint_read(path="b.pptx")
    assert all(part in text for part in ("For Acme", "Grow", "Fast", "Smile"))
    made = pptx.Presentation("b.pptx")
    _, body, picture = made.slides[1].shapes
    assert [paragraph.level for paragraph in body.text_frame.paragraphs] == [0, 1]
    assert picture.top + picture.height <= made.slide_height


async def test_vault(kit, folder):
    await kit.vault_create(note="Home/Roof", content="---\ntags: [house/repair]\n---\nSlates slip.")
    await kit.vault_create(note="Diary", content="Saw the [[roof|top]]. #Todo `#code` #1")
    await kit.vault_append(note="roof", content="Call [[Builder#Phone]]. #todo")
    assert (await kit.vault_read(note="[[Roof]]")).endswith(
        "slip.\n\nCall [[Builder#Phone]]. #todo\n"
    )
    assert await kit.vault_links(note="Roof") == "links to Builder\nlinked from Diary"
    assert await kit.vault_tags() == "#todo (2)\n#house/repair (1)"
    assert (await kit.vault_search(query="ROOF")).startswith("Home/Roof")
    assert await kit.vault_search(tag="#house") == "Home/Roof: Slates slip."
    await kit.vault_create(note="Shed/Roof", content="")
    with refused("Say which"):
        await kit.vault_read(note="Roof")
    with refused("outside"):
        await kit.vault_create(note="../x", content="")


async def test_a_replacement_reaches_notes_and_content_controls(kit, folder):
    document, names = docx.Document(), nsdecls("w")
    run = "<w:r><w:t>Ann</w:t></w:r>"
    control = f"<w:sdt {names}><w:sdtContent>{run}</w:sdtContent></w:sdt>"
    document.add_paragraph("Ann and ")._p.append(parse_xml(control))
    notes = f'<w:footnotes {names}><w:footnote w:id="1"><w:p>{run}</w:p></w:footnote></w:footnotes>'
    part = Part(PackURI("/word/footnotes.xml"), CONTENT_TYPE.WML_FOOTNOTES, notes.encode())
    document.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)
    document.save("a.docx")
    report = await kit.word_replace(path="a.docx", replacements={"Ann": "Bo\nRye"}, to="b.docx")
    assert report == "Wrote b.docx. Replacements: 3."
    with zipfile.ZipFile("b.docx") as archive:
        assert b">Bo<" in archive.read("word/footnotes.xml")
    assert docx.Document("b.docx").paragraphs[0].text == "Bo\nRye and "
