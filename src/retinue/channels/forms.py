"""Reading people's answers to a pending item's `form`."""

import json
import re
from itertools import takewhile
from typing import Any

from retinue import DecisionError

_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def fields_of(form: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The schema of each field that leaves a person any choice."""
    properties = form.get("properties", {})
    fields = {name: field if isinstance(field, dict) else {} for name, field in properties.items()}
    return {name: field for name, field in fields.items() if "const" not in field}


def describe(name: str, field: dict[str, Any]) -> str:
    """A field's name, with what it takes."""
    kinds = ["yes or no" if kind == "boolean" else kind for kind in _kinds(field)]
    takes = ", ".join(map(str, _choices(field))) or " or ".join(kinds)
    hints = [field.get("description") or field.get("title"), takes]
    return f"{name} ({'; '.join(str(hint) for hint in hints if hint) or 'anything'})"


def value_of(text: str, field: dict[str, Any]) -> Any:
    """What was typed, as the field's type. What does not fit is left for validation to refuse."""
    kinds = _kinds(field)
    for choice in _choices(field):
        if str(choice).casefold() == text.casefold():
            return choice
    if "string" in kinds:
        return text
    if "boolean" in kinds and text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if "array" in kinds and not text.startswith("["):
        return [value_of(item.strip(), field.get("items") or {}) for item in text.split(",")]
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def answer_in(text: str, form: dict[str, Any]) -> dict[str, Any]:
    """The values in lines of `name: value`. A form with one field needs only the value.

    The answer ends at the first later paragraph that names no field, such as a mail's signature.
    """
    fields = fields_of(form)
    names = {name.casefold(): name for name in fields}
    first, *later = re.split(r"\n\s*\n", text)
    named = takewhile(lambda part: part.partition(":")[0].strip().casefold() in names, later)
    text = "\n".join([first, *named])
    answer = {}
    for line in filter(str.strip, text.splitlines()):
        label, colon, value = line.partition(":")
        if colon and (name := names.get(label.strip().casefold())):
            answer[name] = value_of(value.strip(), fields[name])
        elif len(fields) == 1:
            return {name: value_of(text, field) for name, field in fields.items()}
        else:
            raise DecisionError(f"Write a line of `name: value` for each of {', '.join(fields)}.")
    return answer


def _kinds(field: dict[str, Any]) -> list[str]:
    kinds: list[str] = []
    for option in field.get("anyOf") or [field]:
        kind = option.get("type", [])
        kinds += [kind] if isinstance(kind, str) else kind
    return kinds


def _choices(field: dict[str, Any]) -> list[Any]:
    return field.get("enum") or [o["const"] for o in field.get("oneOf", ()) if "const" in o]
