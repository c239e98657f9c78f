"""Turning recordings into text, and text into recordings."""

import mimetypes
from pathlib import PurePath

from retinue import ConfigurationError, ModelError, ToolError, tool
from retinue._support.runtime import in_thread
from retinue.core.models import Speech
from retinue.core.plugins import load_plugin
from retinue.tools.media.local_speech import PIPER_VOICE, LocalSpeech
from retinue.tools.support.toolkit import explained, require
from retinue.tools.support.workspace import DEFAULT_ROOT, InFolder, Root

MAX_AUDIO_BYTES = 200 * 2**20
MAX_SPOKEN_CHARACTERS = 20_000
_SUFFIXES = {"audio/wav": ".wav", "audio/mpeg": ".mp3", "audio/ogg": ".ogg"}


def _speech(model: str | Speech) -> Speech:
    if not isinstance(model, str):
        return model
    provider, colon, name = model.partition(":")
    if not colon:
        raise ConfigurationError(f"Name the speech model {model!r} as 'provider:model'.")
    speech: Speech = load_plugin("speech", provider)(name)
    return speech


class Transcription(InFolder):
    """Writes down what is said in recordings: on this machine by Whisper, or by a hosted model."""

    def __init__(self, root: Root = DEFAULT_ROOT, *, model: str | Speech = "local:") -> None:
        super().__init__(root)
        self._speech = _speech(model)
        if isinstance(self._speech, LocalSpeech):
            require("speech", "ctranslate2", "soundfile", "soxr")

    @tool(effect="read", untrusted=True)
    async def transcribe_audio(self, path: str) -> str:
        """Write down what is said in a recording, such as a WAV, MP3, FLAC or Ogg file."""
        with explained(ModelError, about=path):
            audio = await in_thread(self.workspace.file(path, limit=MAX_AUDIO_BYTES).read_bytes)
            media_type = mimetypes.guess_type(path)[0] or "audio/wav"
            text = await self._speech.transcribe(audio, media_type.replace("/x-", "/"))
        return text or "Nothing is said."


class Synthesis(InFolder):
    """Reads text aloud into a file: here by eSpeak NG or Piper, or by a hosted model."""

    reaches_outside = True

    def __init__(self, root: Root = DEFAULT_ROOT, *, model: str | Speech = "local:") -> None:
        super().__init__(root)
        self._speech = _speech(model)
        voice = model.partition(":")[2] if isinstance(model, str) else ""
        if voice and isinstance(self._speech, LocalSpeech) and not PIPER_VOICE.fullmatch(voice):
            raise ConfigurationError(
                f"{voice!r} is not a Piper voice, such as en_US-ljspeech-medium. For eSpeak NG, "
                'give model="local:".'
            )

    @tool
    async def speak_text(self, text: str, to: str, voice: str | None = None) -> str:
        """Read a text aloud into a new audio file, whose ending is set to suit its format.

        Args:
            voice: A voice's name or, on this machine, a language such as `en-gb` or `de`.
        """
        if not 0 < len(text.strip()) <= MAX_SPOKEN_CHARACTERS:
            raise ToolError(f"Give a text of at most {MAX_SPOKEN_CHARACTERS:,} characters.")
        self.workspace.vacant(to)
        with explained(ModelError):
            audio, media_type = await self._speech.speak(text, voice=voice)
        suffix = _SUFFIXES.get(media_type) or mimetypes.guess_extension(media_type) or ".audio"
        return await in_thread(self.workspace.save, str(PurePath(to).with_suffix(suffix)), audio)
