"""The `local` speech plug-in: Whisper listens, and eSpeak NG or Piper speaks."""

import io
import re
import wave

from retinue import ToolError
from retinue._support.extras import needs_extra
from retinue._support.runtime import in_thread
from retinue.tools.support.toolkit import pipe_through

DEFAULT_MODEL = "openai/whisper-base"
_VOICE = re.compile(r"[A-Za-z][\w+-]*")
PIPER_VOICE = re.compile(r"[a-z]+_[A-Z]+-\w+-(x_low|low|medium|high)")


class LocalSpeech:
    """`model` is a Whisper repository or folder to listen with, or a Piper voice to speak with."""

    def __init__(self, model: str = "") -> None:
        self.model = model or DEFAULT_MODEL

    async def transcribe(self, audio: bytes, media_type: str) -> str:
        """What is said, in whichever language."""
        return await in_thread(self._transcribe, audio)

    def _transcribe(self, audio: bytes) -> str:
        with needs_extra("speech"):
            from retinue.tools.media.whisper import transcribe

        return transcribe(self.model, audio)

    async def speak(self, text: str, *, voice: str | None = None) -> tuple[bytes, str]:
        """WAV audio. `voice` is one of eSpeak's, such as `en-gb`."""
        if voice and not _VOICE.fullmatch(voice):
            raise ToolError(f"{voice!r} is not a voice. Give a language, such as en-gb.")
        if PIPER_VOICE.fullmatch(self.model) and not voice:
            with needs_extra("speech"):
                from retinue.tools.media.piper import speak

            return await speak(self.model, text), "audio/wav"
        options = ["--stdout", "--stdin", "-b", "1", "-s", "160", "-v", voice or "en-us"]
        streamed = await pipe_through("espeak-ng", options, text.encode())
        if not streamed:
            raise ToolError("There is nothing to say.")
        # Written to a pipe, the header cannot say how long the sound is.
        output = io.BytesIO()
        with wave.open(io.BytesIO(streamed)) as source, wave.open(output, "wb") as target:
            target.setparams(source.getparams()._replace(nframes=0))
            target.writeframes(source.readframes(len(streamed)))
        return output.getvalue(), "audio/wav"
