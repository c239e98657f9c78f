import io
import wave

import pytest
from PIL import Image, ImageDraw, ImageFont

from retinue import ConfigurationError
from retinue.tools import Images, Synthesis, Transcription
from tests.tools.calling import Caller, refused
from tests.tools.models import VOICE, WHISPER

TOOLKITS = ["images", "ocr", "qr", "charts", "diagrams", "synthesis", "transcription"]
RED, WHITE, BLACK = (255, 0, 0), (255, 255, 255), (0, 0, 0)


def pixels(path, *places):
    with Image.open(path) as picture:
        return picture.size, *[picture.convert("RGB").getpixel(place) for place in places]


async def test_edits(kit):
    picture = Image.new("RGBA", (40, 20))
    picture.paste("red", (0, 0, 10, 10))
    picture.save("a.png")
    await kit.image_resize(path="a.png", to="b.png", width=20, height=20)
    assert pixels("b.png", (1, 1)) == ((20, 10), RED)
    await kit.image_rotate(path="a.png", to="c.png", degrees=90)
    assert pixels("c.png", (19, 0)) == ((20, 40), RED)
    box = {"left": 5, "top": 5, "width": 3, "height": 2}
    await kit.image_crop(path="a.png", to="d.png", box=box)
    assert pixels("d.png", (0, 0)) == ((3, 2), RED)
    await kit.image_redact(path="a.png", to="e.png", boxes=[box])
    assert pixels("e.png", (5, 5), (8, 5)) == ((40, 20), BLACK, RED)
    await kit.image_convert(path="a.png", to="f.jpg")
    assert pixels("f.jpg", (39, 19)) == ((40, 20), WHITE)
    with refused("exists already"):
        await kit.image_convert(path="a.png", to="a.png")
    with refused("limit"):
        await kit.image_resize(path="a.png", to="g.png", width=10**6)


async def test_a_photo_is_upright_and_loses_its_metadata(kit):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "Acme"})
    Image.new("RGB", (3_200, 200)).save("a.jpg", exif=exif)
    assert await kit.image_info(path="a.jpg") == "JPEG, 200 x 3200, RGB\nMake: Acme"
    assert Image.open(io.BytesIO(Images().image_view("a.jpg").data)).size == (98, 1_568)
    await kit.image_convert(path="a.jpg", to="b.webp")
    assert await kit.image_info(path="b.webp") == "WEBP, 200 x 3200, RGB"


@pytest.mark.program("tesseract")
async def test_ocr(kit, folder):
    picture = Image.new("RGBA", (700, 120))
    ImageDraw.Draw(picture).text((20, 20), "Invoice 4821", "black", ImageFont.load_default(60))
    picture.save("a.png")
    assert await kit.ocr_read(path="a.png") == "Invoice 4821"
    await Caller("pdf").pdf_create(path="a.pdf", markdown="# Scanned page")
    assert await kit.ocr_read(path="a.pdf") == "Scanned page"
    (folder / "list.png").write_text("a.png\n")
    with refused("not a PNG"):
        await kit.ocr_read(path="list.png")


async def test_qr_codes(kit):
    await kit.qr_create(text="Grüße 日本", to="a.png")
    assert await kit.qr_read(path="a.png") == "QR Code: Grüße 日本"


async def test_charts(kit, folder):
    series = {"_Tea": [1, None], "Cake": [2, -3]}
    for kind in ("line", "bar", "stacked bar"):
        await kit.chart_series(
            to=f"{kind}.svg", kind=kind, labels=["<Q1>", "Q2"], series=series, title="$5 or $6"
        )
        drawn = (folder / f"{kind}.svg").read_text()
        assert all(f">{text}<" in drawn for text in ("&lt;Q1&gt;", "_Tea", "Cake", "$5 or $6"))
    await kit.chart_pie(to="p.svg", shares={"a": 1, "b": 3})
    assert ">75%<" in (folder / "p.svg").read_text()
    await kit.chart_scatter(to="s.svg", x=[1, 2, 3], y=[4, 5, 6])
    assert (folder / "s.svg").read_text().count("fill-opacity: 0.7") == 3
    await kit.chart_histogram(to="h.png", values=[1, 1, 2], bins=2)
    assert pixels("h.png", (300, 200), (900, 200)) == ((1200, 750), (31, 119, 180), WHITE)
    with refused("1 values, for 2"):
        await kit.chart_series(to="x.png", kind="bar", labels=["a", "b"], series={"s": [1]})


@pytest.mark.program("dot")
async def test_diagram_labels_stay_text(kit, folder):
    odd = '\\" [image="../outside.txt"]'
    arrows = [{"start": "Paid?", "end": odd, "label": "yes"}]
    await kit.draw_diagram(to="a.svg", arrows=arrows, shapes={"Paid?": "diamond"})
    drawn = (folder / "a.svg").read_text()
    assert (drawn.count('class="node"'), drawn.count('class="edge"')) == (2, 1)
    assert ">\\&quot; [image=&quot;../outside.txt&quot;]</text>" in drawn


@pytest.mark.program("espeak-ng")
async def test_synthesis(kit, folder):
    assert "a.wav" in await kit.speak_text(text="--help is two words.", to="a.mp3")
    with wave.open("a.wav") as sound:
        assert 1 < sound.getnframes() / sound.getframerate() < 4
    with refused("not a voice"):
        await kit.speak_text(text="Hi", to="b.wav", voice="../../x")


async def test_any_speech_model_fits(folder):
    class Echo:
        async def speak(self, text, *, voice=None):
            return text.encode(), "audio/mpeg"

        async def transcribe(self, audio, media_type):
            return f"{audio.decode()} in {media_type}"

    kit = Caller(Synthesis(model=Echo()), Transcription(model=Echo()))
    await kit.speak_text(text="Hi", to="a")
    assert await kit.transcribe_audio(path="a.mp3") == "Hi in audio/mpeg"


@pytest.mark.model
@pytest.mark.program("espeak-ng")
async def test_whisper_hears_what_was_spoken(folder):
    import numpy
    import soundfile

    kit = Caller(Synthesis(model=f"local:{VOICE}"), Transcription(model=f"local:{WHISPER}"))
    await kit.speak_text(text="Good morning. The meeting is on Monday.", to="a.wav")
    sound, rate = soundfile.read("a.wav")
    twice = numpy.concatenate([sound, numpy.zeros(rate * 58), sound])
    soundfile.write("b.flac", numpy.stack([twice, twice], axis=1), rate)
    assert (await kit.transcribe_audio(path="b.flac")).lower().count("on monday") == 2
    (folder / "c.wav").write_text("no")
    with refused("not a WAV"):
        await kit.transcribe_audio(path="c.wav")


def test_a_misspelt_voice_is_not_replaced_by_another():
    with pytest.raises(ConfigurationError, match="not a Piper voice"):
        Synthesis(model="local:en_US-ljspeech")


async def test_an_edit_says_that_it_has_only_the_first_page(kit):
    pages = [Image.new("RGB", (8, 8), colour) for colour in (RED, BLACK)]
    pages[0].save("scan.tiff", save_all=True, append_images=pages[1:])
    assert "Only the first of its 2" in await kit.image_convert(path="scan.tiff", to="a.tiff")
    assert "Only" not in await kit.image_convert(path="a.tiff", to="a.png")
