"""Data sets, from files and lists."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
from msgspec import structs

from retinue import ConfigurationError, User
from retinue._support.decoding import FilePath
from retinue.core.models import parse_history
from retinue.core.text import digest, json_text
from retinue.evaluation.rows import TABLE_SUFFIXES, YAML_SUFFIXES, BadRow, read_rows
from retinue.quality.scoring import Call, Case, Playback

DataSet: TypeAlias = FilePath | Iterable[Case | Mapping[str, Any]]

_PROBLEMS_SHOWN = 10
_PROBLEMS_SOUGHT = 100
_COLUMNS = {
    "input": ("input", "question", "prompt", "query", "messages"),
    "expected": ("expected", "expected_output", "expected_answer", "answer", "reference", "output"),
    "id": ("id",),
    "tools": ("tools", "expected_tools"),
    "relevant": ("relevant",),
    "history": ("history",),
    "functions": ("functions",),
    "metadata": ("metadata",),
    "playback": ("playback",),
}


class DataSetError(ConfigurationError):
    """Rows of a data set are wrong. `problems` names each by its line."""

    def __init__(self, problems: list[str]) -> None:
        more = len(problems) - _PROBLEMS_SHOWN
        lines = problems[:_PROBLEMS_SHOWN] + ([f"… and at least {more} more."] if more > 0 else [])
        super().__init__("\n".join(lines))
        self.problems = problems


def load_cases(data: DataSet) -> list[Case]:
    """The cases in a file (JSONL, JSON, YAML, CSV or a workbook) or a list. Each gets an id."""
    rows: Iterable[tuple[str, Any]]
    if isinstance(data, str | os.PathLike):
        rows = read_rows(Path(data))
    else:
        rows = ((f"case {number}", row) for number, row in enumerate(data, 1))
    cases, problems = [], []
    for place, row in rows:
        try:
            cases.append(_as_case(row, place))
        except (ValueError, TypeError) as error:
            problems.append(f"{place}: {str(error).rstrip('.')}.")
            if len(problems) == _PROBLEMS_SOUGHT:
                break
    if problems:
        raise DataSetError(problems)
    return _with_ids(cases)


def _as_case(row: Any, place: str) -> Case:
    if isinstance(row, Case):
        return row if row.place else structs.replace(row, place=place)
    if isinstance(row, BadRow):
        raise ValueError(row.reason)
    if not isinstance(row, Mapping):
        raise TypeError('a case is an object, such as {"input": "2 + 2?", "expected": "4"}')
    spelled = {re.sub(r"[\s-]+", "_", str(name).strip().lower()): name for name in row}
    others, fields = dict(row), {}
    for field, names in _COLUMNS.items():
        if name := next((name for name in names if name in spelled), None):
            fields[field] = others.pop(spelled[name])
    # These stay in the metadata, where the runner and `Faithfulness` look for them.
    others |= {name: row[spelled[name]] for name in ("user", "context") if name in spelled}
    if "user" in others:
        others["user"] = _read_user(_structured(others["user"]))
    given, history = _read_input(fields.get("input"), row)
    history = [*(_structured(fields.get("history")) or ()), *history]
    parse_history(history)
    return Case(
        given,
        fields.get("expected"),
        "" if fields.get("id") is None else str(fields["id"]),
        _read_tools(_structured(fields.get("tools"))),
        _read_relevant(_structured(fields.get("relevant"))),
        history,
        msgspec.convert(_structured(fields.get("functions")), list[dict[str, Any]] | None),
        {**msgspec.convert(_structured(fields.get("metadata")) or {}, dict), **others},
        place,
        msgspec.convert(_structured(fields.get("playback")), Playback | None),
    )


def _read_input(given: Any, row: Mapping[str, Any]) -> tuple[str | list[str], list[Any]]:
    if given is None and any(str(name).strip().lower() in _COLUMNS["input"] for name in row):
        raise ValueError("its input is empty")
    if given is None:
        raise ValueError(f"it has no input, only {', '.join(map(str, row)) or 'nothing'}")
    if isinstance(given, list) and given and all(isinstance(item, Mapping) for item in given):
        last = parse_history(given)[-1]
        if last.role != "user":
            raise ValueError("the last message of its input is not the user's")
        if last.attachments:
            raise ValueError("its last message has an attachment, and a case's input is only text")
        return last.text, given[:-1]
    is_turns = isinstance(given, list) and all(isinstance(item, str) for item in given)
    if not (is_turns or isinstance(given, str)):
        given = json_text(given)
    if not given or not all(text.strip() for text in (given if is_turns else [given])):
        raise ValueError("its input is empty")
    return given, []


def _structured(value: Any) -> Any:
    """A cell holds a list or an object as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        return msgspec.json.decode(value)
    return value


def _listed(value: Any) -> Sequence[Any]:
    """A list as it is, the names in a text, or any other value as a list of one."""
    if isinstance(value, str):
        return re.findall(r"[^\s,;]+", value)
    return value if isinstance(value, list | tuple) else [value]


def _read_user(user: Any) -> Any:
    if isinstance(user, Mapping) and (unknown := user.keys() - set(User.__struct_fields__)):
        raise ValueError(f"a user has an id, roles and a tenant, not {', '.join(sorted(unknown))}")
    return user


def _read_tools(value: Any) -> list[Call] | None:
    return None if value is None else [_read_call(call) for call in _listed(value)]


def _read_call(call: Any) -> Call:
    if isinstance(call, Call):
        return call
    if isinstance(call, str):
        return Call(call)
    if isinstance(call, Mapping) and (unknown := call.keys() - {"name", "arguments"}):
        raise ValueError(f"an expected call has a name and arguments, not {', '.join(unknown)}")
    return msgspec.convert(call, Call)


def _read_relevant(value: Any) -> dict[str, float] | None:
    if value is None:
        return None
    if isinstance(value, Mapping):
        return {str(name): float(grade) for name, grade in value.items()}
    return {str(name): 1.0 for name in _listed(value)}


def _identity(case: Case) -> str:
    texts = [message.text for message in parse_history(case.history)]
    texts += [case.input] if isinstance(case.input, str) else case.input
    return digest(*[unicodedata.normalize("NFC", text).split() for text in texts])[:8]


def _with_ids(cases: list[Case]) -> list[Case]:
    """An id comes from the input, so that moving a row does not pair it with another's result."""
    places: dict[str, str] = {}
    repeats: Counter[str] = Counter()
    named, problems = [], []
    for case in cases:
        if not case.id:
            name = _identity(case)
            repeats[name] += 1
            suffix = "" if repeats[name] == 1 else f"-{repeats[name]}"
            case = structs.replace(case, id=name + suffix)
        if case.id in places:
            problems.append(f"{case.place}: the id {case.id!r} is also that of {places[case.id]}.")
        places[case.id] = case.place
        named.append(case)
    if problems:
        raise DataSetError(problems)
    return named


def save_cases(cases: Iterable[Case], path: FilePath) -> None:
    """Write cases as JSONL."""
    if Path(path).suffix.lower() in (*TABLE_SUFFIXES, *YAML_SUFFIXES):
        raise ConfigurationError(f"Cases are saved as JSONL, so {path} could not be read again.")
    lines = [json_text(structs.replace(case, place="")) + "\n" for case in cases]
    Path(path).write_text("".join(lines), encoding="utf-8")
