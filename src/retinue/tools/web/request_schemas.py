"""From the schemas of an OpenAPI document to plain JSON Schema for what a request may hold."""

import re
from collections.abc import Iterator
from typing import Any

from retinue._support.schema_repair import repaired_part
from retinue.core.text import digest, json_text
from retinue.tools.web.spec import Spec

_SCHEMA_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_SCHEMAS = ("items", "additionalProperties", "not", "if", "then", "else", "contains")
_PLAIN = frozenset(
    """type description enum const default format pattern required minimum maximum multipleOf
    exclusiveMinimum exclusiveMaximum minLength maxLength minItems maxItems uniqueItems
    minProperties maxProperties nullable""".split()  # noqa: SIM905
)
_OBJECT_KEYS = frozenset(("properties", "allOf", "$ref"))
_NO_NAMES: frozenset[str] = frozenset()


class RequestSchemas:
    """Converts each of a document's named schemas once. Read-only fields are left out."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._converted: dict[str, tuple[Any, set[str]]] = {}
        self._read_only_at: dict[str, frozenset[str]] = {}

    def standalone(self, schema: dict[str, Any]) -> dict[str, Any]:
        """A schema with all that it refers to under `$defs`."""
        waiting: set[str] = set()
        converted: dict[str, Any] = repaired_part(self._convert(schema, waiting))
        definitions = {}
        while waiting:
            reference = waiting.pop()
            if reference not in self._converted:
                self.spec.resolved({"$ref": reference})
                mentioned: set[str] = set()
                target = self._convert(self.spec.target(reference), mentioned)
                self._converted[reference] = (repaired_part(target, depth=1), mentioned)
            definitions[_name(reference)], mentioned = self._converted[reference]
            waiting |= {other for other in mentioned if _name(other) not in definitions}
        if not definitions:
            return converted
        return {**converted, "$defs": dict(sorted(definitions.items()))}

    def parts(self, schema: Any, joined_by: tuple[str, ...] = ("allOf",)) -> list[dict[str, Any]]:
        """A schema, and all those that it takes in by reference or by these keywords."""
        found = [schema] if isinstance(schema, dict) else []
        seen = {id(schema)}
        for part in found:
            taken = [inner for key in joined_by for inner in part.get(key) or ()]
            taken += [self.spec.target(part["$ref"])] if "$ref" in part else []
            for inner in taken:
                if isinstance(inner, dict) and id(inner) not in seen:
                    seen.add(id(inner))
                    found.append(inner)
        return found

    def possible_parts(self, schema: Any) -> list[dict[str, Any]]:
        """`parts`, and also every alternative that a value might be meant to fit."""
        return self.parts(schema, ("allOf", "anyOf", "oneOf"))

    def fields(self, schema: Any) -> dict[str, Any]:
        """The properties that an object may have, by name, whichever of its parts declares them."""
        parts = self.possible_parts(schema)
        return dict(pair for part in reversed(parts) for pair in _properties(part))

    def _read_only(self, schema: Any) -> frozenset[str]:
        if not isinstance(schema, dict) or _OBJECT_KEYS.isdisjoint(schema):
            return _NO_NAMES
        if (reference := schema.get("$ref")) is not None and len(schema) == 1:
            if reference not in self._read_only_at:
                self._read_only_at[reference] = self._marked(schema)
            return self._read_only_at[reference]
        return self._marked(schema)

    def _marked(self, schema: dict[str, Any]) -> frozenset[str]:
        return frozenset(
            name
            for part in self.parts(schema)
            for name, field in _properties(part)
            if any(inner.get("readOnly") is True for inner in self.parts(field))
        )

    def _convert(
        self,
        schema: Any,
        mentioned: set[str],
        fixed_outside: frozenset[str] = _NO_NAMES,
        inlining: frozenset[str] = _NO_NAMES,
    ) -> Any:
        """`fixed_outside` has the fields that another part of the same object marks read-only."""
        if not isinstance(schema, dict):
            return schema if isinstance(schema, bool) else {}
        fixed = fixed_outside | self._read_only(schema)
        result = {key: value for key, value in schema.items() if key in _PLAIN}
        for key in filter(schema.__contains__, _SCHEMAS):
            result[key] = self._convert(schema[key], mentioned)
        for key in filter(schema.get, _SCHEMA_LISTS):
            # Without its discriminator, more than one alternative of a `oneOf` may fit.
            name = "anyOf" if key == "oneOf" and "anyOf" not in schema else key
            result[name] = [self._convert(part, mentioned, fixed, inlining) for part in schema[key]]
        if (reference := schema.get("$ref")) is not None:
            target = self.spec.target(reference)
            if reference not in inlining and self._is_changed_by(target, fixed):
                # Its shared definition must stay as it is, for those who use it alone.
                inlined = self._convert(target, mentioned, fixed, inlining | {reference})
                result["allOf"] = [*result.get("allOf", ()), inlined]
            else:
                mentioned.add(reference)
                result["$ref"] = f"#/$defs/{_name(reference)}"
        if fields := [pair for pair in _properties(schema) if pair[0] not in fixed]:
            result["properties"] = {name: self._convert(part, mentioned) for name, part in fields}
        if "patternProperties" in schema:
            # The patterns are not carried over, so what they allow must not be refused.
            result.pop("additionalProperties", None)
        if isinstance(needed := result.pop("required", None), list):
            result["required"] = [str(name) for name in needed if str(name) not in fixed]
        if schema.get("x-nullable") is True:
            result["nullable"] = True
        if result.get("type") == "string" and isinstance(result.get("enum"), list):
            # In YAML, `enum: [1, true]` is easily written without its quotes.
            result["enum"] = [_quoted(value) for value in result["enum"]]
        return result

    def _is_changed_by(self, schema: Any, fixed: frozenset[str]) -> bool:
        if not fixed or not (foreign := fixed - self._read_only(schema)):
            return False
        needed = [part.get("required") for part in self.possible_parts(schema)]
        named = [name for names in needed if isinstance(names, list) for name in names]
        return not foreign.isdisjoint([*named, *self.fields(schema)])


def _properties(schema: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    return ((str(name), part) for name, part in (schema.get("properties") or {}).items())


def _quoted(value: Any) -> Any:
    return json_text(value) if isinstance(value, bool | int | float) else value


def _name(reference: str) -> str:
    usual = re.fullmatch(r"#/(?:components/schemas|definitions)/([\w.-]+)", reference, re.ASCII)
    return usual[1] if usual else digest(reference)[:12]
