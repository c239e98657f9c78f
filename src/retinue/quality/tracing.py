"""OpenTelemetry spans and metrics, as a capability."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from retinue import ConfigurationError, Middleware, Setup
from retinue._support.extras import needs_extra
from retinue._support.proxies import is_loopback
from retinue._support.runtime import in_thread
from retinue.quality.conventions import Content
from retinue.quality.meters import Meters
from retinue.quality.redactor import DEFAULT_REDACTOR, Redactor
from retinue.quality.sampling import check_rate

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider


class Tracing:
    """A capability that makes OpenTelemetry spans of each turn and of the work in it.

    That includes the work of sub-agents. Spans go to the given providers, or to `endpoint`, or to
    the application's global providers, or to the collector that `OTEL_EXPORTER_OTLP_ENDPOINT`
    names. With none of those, nothing is exported.

    Args:
        endpoint: The base URL of a collector that takes OTLP over HTTP.
        headers: Sent to it with every request.
        service: Its name for this program.
        content: Include messages, arguments and results.
        redactor: For content and error messages. None keeps them as they are.
        sample: The share of conversations to trace. Metrics count them all.
    """

    def __init__(
        self,
        endpoint: str | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        service: str | None = None,
        content: bool = False,
        redactor: Redactor | None = DEFAULT_REDACTOR,
        sample: float = 1.0,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> None:
        with needs_extra("otel"):
            from opentelemetry import metrics, trace

            from retinue.quality.spans import Spans

        if endpoint and urlsplit(endpoint).scheme not in ("http", "https"):
            raise ConfigurationError("A collector's endpoint starts with http:// or https://.")
        is_unset = isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
        from_environment = is_unset and os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
        self._own: list[Any] = []
        if tracer_provider is None and (endpoint or from_environment):
            with needs_extra("otel"):
                from opentelemetry.sdk.resources import Resource

                resource = Resource.create({"service.name": service} if service else {})
                tracer_provider = _exporting_tracers(_target(endpoint, headers, "traces"), resource)
            self._own.append(tracer_provider)
            if meter_provider is None and os.environ.get("OTEL_METRICS_EXPORTER") != "none":
                meter_provider = _exporting_meters(_target(endpoint, headers, "metrics"), resource)
                self._own.append(meter_provider)
        self._providers = [tracer_provider, meter_provider]
        self._meters = Meters(metrics.get_meter("retinue", meter_provider=meter_provider))
        self._spans = Spans(
            trace.get_tracer("retinue", tracer_provider=tracer_provider),
            self._meters,
            Content(redactor) if content else None,
            redactor or str,
            check_rate(sample),
        )

    def attach(self, setup: Setup) -> None:
        spans = self._spans
        # Outermost, so that what other middleware refuses or takes time over is seen.
        tracing = Middleware(
            turn=[spans.turn],
            model=[spans.model],
            tool=[spans.tool],
            phase=[spans.phase],
            observes=True,
        )
        setup.middleware = tracing.around(setup.middleware)
        setup.on_stop.append(self.flush)

    async def flush(self) -> None:
        """Export what is waiting. Closing the agent does this, and so does leaving Python."""
        self._meters.record()
        for provider in self._providers:
            if provider is not None and hasattr(provider, "force_flush"):
                await in_thread(provider.force_flush)

    def shutdown(self) -> None:
        """Export what is waiting, and stop for good the exporters that this object started."""
        self._meters.record()
        while self._own:
            self._own.pop().shutdown()


def _target(endpoint: str | None, headers: Mapping[str, str] | None, signal: str) -> dict[str, Any]:
    base = endpoint and endpoint.rstrip("/").removesuffix("/v1/traces")
    target: dict[str, Any] = {"endpoint": base and f"{base}/v1/{signal}"}
    own = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT")
    url = base or own or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT", "")
    if is_loopback(urlsplit(url).hostname or ""):
        import requests

        # The exporter would send even these through the proxy that the environment names.
        target["session"] = requests.Session()
        target["session"].trust_env = False
    return {**target, "headers": headers and dict(headers)}


def _exporting_tracers(target: dict[str, Any], resource: Any) -> TracerProvider:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(**target)))
    return provider


def _exporting_meters(target: dict[str, Any], resource: Any) -> MeterProvider:
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    return MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter(**target))], resource)
