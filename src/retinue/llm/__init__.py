"""Model providers, routers, caching, cost, embeddings and speech. Each loads when it is named."""

from typing import TYPE_CHECKING

from retinue._support.lazy import lazy_names

if TYPE_CHECKING:
    from retinue.llm.batches.model import Batched
    from retinue.llm.cache import Cached
    from retinue.llm.catalogue import price_of
    from retinue.llm.client import HTTPModel
    from retinue.llm.embeddings import Embeddings
    from retinue.llm.plain import LLM
    from retinue.llm.provider import Provider
    from retinue.llm.routing.guards import CircuitBreaker, ConcurrencyCap, RateLimit
    from retinue.llm.routing.routers import ByCapability, Cheapest, Fallback, Fastest, RoundRobin
    from retinue.llm.routing.variants import Variants
    from retinue.llm.rows import PROVIDERS
    from retinue.llm.speech import HostedSpeech

__all__ = [
    "LLM",
    "PROVIDERS",
    "Batched",
    "ByCapability",
    "Cached",
    "Cheapest",
    "CircuitBreaker",
    "ConcurrencyCap",
    "Embeddings",
    "Fallback",
    "Fastest",
    "HTTPModel",
    "HostedSpeech",
    "Provider",
    "RateLimit",
    "RoundRobin",
    "Variants",
    "price_of",
]

_MODULES = {
    "batches.model": "Batched",
    "cache": "Cached",
    "catalogue": "price_of",
    "client": "HTTPModel",
    "embeddings": "Embeddings",
    "plain": "LLM",
    "provider": "Provider",
    "routing.guards": "CircuitBreaker ConcurrencyCap RateLimit",
    "routing.routers": "ByCapability Cheapest Fallback Fastest RoundRobin",
    "routing.variants": "Variants",
    "rows": "PROVIDERS",
    "speech": "HostedSpeech",
}
__getattr__ = lazy_names(__name__, _MODULES)
