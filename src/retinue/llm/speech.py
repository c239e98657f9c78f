"""Transcription and speech from hosted models: OpenAI-style and Gemini."""

import dataclasses
import io
import re
import wave
from functools import partial

from msgspec import Struct

from retinue import (
    Attachment,
    ConfigurationError,
    EmptyReply,
    LLMConfiguration,
    Message,
    ModelRequest,
    Retry,
)
from retinue.core.models import DEFAULT_RETRY, complete, retrying
from retinue.llm.client import HTTPModel
from retinue.llm.endpoint import Endpoint, multipart
from retinue.llm.failures import failure
from retinue.llm.providers import plugins_for, row_for, service_configuration

_ENDINGS = {"mpeg": "mp3", "x-wav": "wav", "wave": "wav", "x-m4a": "m4a", "opus": "ogg"}
_SPEAKERS = ("tts", "orpheus", "kokoro", "speech")
_TRANSCRIBE = "Write down exactly what is said in this recording, and nothing else."
_GEMINI_HERTZ = 24_000


class _Transcript(Struct):
    text: str


class HostedSpeech:
    """Transcribes and speaks through a provider's API.

    `model` is `"provider:model"`, a provider's name alone, or an `LLMConfiguration`. That model
    transcribes, unless its name shows that it speaks. The other job goes to the provider's default
    model or, for speaking, to `speech_model`.
    """

    def __init__(
        self,
        model: str | LLMConfiguration,
        *,
        speech_model: str = "",
        voice: str = "",
        retry: Retry = DEFAULT_RETRY,
    ) -> None:
        configuration = self._configuration = service_configuration(model)
        row = self._row = row_for(configuration)
        if not row.protocol.startswith(("openai", "gemini")):
            raise ConfigurationError(f"Retinue has no speech for the provider {row.name!r}.")
        named = configuration.model
        speaks = any(word in named.lower() for word in _SPEAKERS)
        self._listener = named if named and not speaks else row.transcription_model
        self._speaker = speech_model or (named if speaks else row.speech_model)
        self._voice = voice or row.voice
        self._retry = retry
        # An endpoint's errors name its model, and say if that has been retired.
        self._endpoints = {
            name: Endpoint(dataclasses.replace(configuration, model=name), row)
            for name in (self._listener, self._speaker)
        }

    async def transcribe(self, audio: bytes, media_type: str) -> str:
        """What is said in a recording."""
        model = self._required(self._listener, "transcription")
        media_type = media_type.partition(";")[0].strip().lower()
        if not re.fullmatch(r"[\w.+-]+/[\w.+-]+", media_type):
            raise ConfigurationError(f"{media_type!r} is not a media type, such as 'audio/wav'.")
        if self._row.protocol == "gemini":
            sound = Attachment.from_bytes(audio, media_type)
            asked = Message("user", _TRANSCRIBE, attachments=(sound,))
            return (await self._ask_gemini(model, asked, {})).text.strip()
        subtype = media_type.partition("/")[2]
        fields, name = {"model": model, **self._configuration.body}, _ENDINGS.get(subtype, subtype)
        body, content_type = multipart(fields, f"audio.{name}", media_type, audio)
        endpoint = self._endpoints[model]
        ask = partial(endpoint.ask, "/audio/transcriptions", body, _Transcript, content_type)
        return (await retrying(ask, self._retry)).text.strip()

    async def speak(self, text: str, *, voice: str | None = None) -> tuple[bytes, str]:
        """The audio and its media type: MP3, or WAV from Gemini."""
        model = self._required(self._speaker, "speech")
        voice = voice or self._voice
        if not voice:
            raise ConfigurationError(f"Name a voice of {self._row.name}:{model}.")
        if self._row.protocol == "gemini":
            return await self._speak_with_gemini(model, text, voice)
        endpoint = self._endpoints[model]
        body = endpoint.encode({"model": model, "input": text, "voice": voice})
        fetch = partial(endpoint.fetch, "/audio/speech", body)
        audio, media_type = await retrying(fetch, self._retry)
        if not audio or media_type.startswith(("text/", "application/json")):
            raise endpoint.error(failure(endpoint.name, audio))
        return audio, media_type if media_type.startswith("audio/") else "audio/mpeg"

    def _required(self, model: str, job: str) -> str:
        if not model:
            raise ConfigurationError(f"Name a model of {self._row.name!r} for {job}.")
        return model

    async def _ask_gemini(self, model: str, asked: Message, extra: dict[str, object]) -> Message:
        body = {**extra, **self._configuration.body}
        client = HTTPModel(
            dataclasses.replace(self._configuration, model=model, body=body), self._row
        )
        return (await complete(client, ModelRequest([asked]), retry=self._retry)).message

    async def _speak_with_gemini(self, model: str, text: str, voice: str) -> tuple[bytes, str]:
        settings = {
            "responseModalities": ["AUDIO"],
            "speechConfig": {"voiceConfig": {"prebuiltVoiceConfig": {"voiceName": voice}}},
        }
        said = await self._ask_gemini(model, Message("user", text), {"generationConfig": settings})
        if not said.attachments:
            raise EmptyReply(f"{self._row.name}:{model} gave no audio.")
        media_type = said.attachments[0].media_type
        audio = b"".join([part.data for part in said.attachments])
        if not media_type.lower().startswith(("audio/l16", "audio/pcm")):
            return audio, media_type
        rate = re.search(r"rate=([1-9]\d{3,5})", media_type)
        return _wav(audio, int(rate[1]) if rate else _GEMINI_HERTZ), "audio/wav"


def _wav(samples: bytes, hertz: int) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setnchannels(1)
        writer.setsampwidth(2)
        writer.setframerate(hertz)
        writer.writeframes(samples)
    return file.getvalue()


plugins = plugins_for(HostedSpeech)
