"""The service that checks an authorisation and puts it on the chain."""

from typing import Any, TypeVar

from x402.schemas import SettleResponse, VerifyResponse

from retinue import Auth, OutcomeUnknown, ToolError
from retinue.core.net.http import parse_url
from retinue.core.net.intercept import intercepting
from retinue.core.net.service import Service, ServiceError
from retinue.payments.wire import Offer, plain

Answer = TypeVar("Answer", VerifyResponse, SettleResponse)


class Facilitator:
    """A client for an x402 facilitator, which is the service that verifies and settles payments.

    There is no default one. If it does not answer, the call raises `OutcomeUnknown`.
    """

    def __init__(self, url: str, *, auth: Auth | None = None, timeout: float = 90) -> None:
        parse_url(url)
        self._service = Service(url, auth=auth, timeout=timeout)

    async def verify(self, offer: Offer, authorisation: dict[str, Any]) -> VerifyResponse:
        """Whether an authorisation would settle now."""
        return await self._ask("verify", offer, authorisation, VerifyResponse)

    async def settle(self, offer: Offer, authorisation: dict[str, Any]) -> SettleResponse:
        """Have the transfer made."""
        return await self._ask("settle", offer, authorisation, SettleResponse)

    async def _ask(
        self, path: str, offer: Offer, authorisation: dict[str, Any], answer: type[Answer]
    ) -> Answer:
        payload = offer.payload(authorisation)
        body = {
            "x402Version": payload.x402_version,
            "paymentPayload": plain(payload),
            "paymentRequirements": plain(offer.requirements),
        }
        try:
            with intercepting(None):
                response = await self._service.request(
                    "POST", path, json=body, repeatable=path == "verify"
                )
        except ServiceError as error:
            # Some facilitators give their refusal with a 400.
            response = error.response
        except ToolError as error:
            raise OutcomeUnknown(f"The facilitator failed. {error}") from None
        try:
            return answer.model_validate_json(response.body)
        except ValueError:
            message = f"The facilitator answered {response.status}, and not in x402's form."
            raise OutcomeUnknown(message) from None
