"""Observability and security enforcement. Each name is imported when it is first used."""

from typing import TYPE_CHECKING

from retinue._support.lazy import lazy_names
from retinue.core.stores import ChainBroken, Seal

if TYPE_CHECKING:
    from retinue.quality.audit import AuditLog
    from retinue.quality.budgets import Budget, BudgetExceeded
    from retinue.quality.checks import (
        Check,
        Custom,
        Finding,
        Fits,
        Forbid,
        Injection,
        MaxLength,
        Moderator,
        PersonalData,
        Require,
    )
    from retinue.quality.encryption import EncryptedStore, new_key
    from retinue.quality.guardrails import Guardrails, GuardrailTripped
    from retinue.quality.live import LiveEvaluation
    from retinue.quality.logs import JSONFormatter, Logs, redact_logs
    from retinue.quality.policy import AUTONOMY_LEVELS, Autonomy, Policy, allow, ask, deny
    from retinue.quality.redaction import Redaction
    from retinue.quality.redactor import Redactor, StreamRedactor
    from retinue.quality.tracing import Tracing
    from retinue.quality.workspace.binding import conversation_folder
    from retinue.quality.workspace.checkpoints import Checkpoints
    from retinue.quality.workspace.workspaces import Workspaces

_MODULES = {
    "audit": "AuditLog",
    "budgets": "Budget BudgetExceeded",
    "checks": "Check Custom Finding Fits Forbid Injection MaxLength Moderator PersonalData Require",
    "encryption": "EncryptedStore new_key",
    "guardrails": "Guardrails GuardrailTripped",
    "live": "LiveEvaluation",
    "logs": "JSONFormatter Logs redact_logs",
    "policy": "AUTONOMY_LEVELS Autonomy Policy allow ask deny",
    "redaction": "Redaction",
    "redactor": "Redactor StreamRedactor",
    "tracing": "Tracing",
    "workspace.binding": "conversation_folder",
    "workspace.checkpoints": "Checkpoints",
    "workspace.workspaces": "Workspaces",
}

__all__ = [
    "AUTONOMY_LEVELS",
    "AuditLog",
    "Autonomy",
    "Budget",
    "BudgetExceeded",
    "ChainBroken",
    "Check",
    "Checkpoints",
    "Custom",
    "EncryptedStore",
    "Finding",
    "Fits",
    "Forbid",
    "GuardrailTripped",
    "Guardrails",
    "Injection",
    "JSONFormatter",
    "LiveEvaluation",
    "Logs",
    "MaxLength",
    "Moderator",
    "PersonalData",
    "Policy",
    "Redaction",
    "Redactor",
    "Require",
    "Seal",
    "StreamRedactor",
    "Tracing",
    "Workspaces",
    "allow",
    "ask",
    "conversation_folder",
    "deny",
    "new_key",
    "redact_logs",
]

__getattr__ = lazy_names(__name__, _MODULES)
