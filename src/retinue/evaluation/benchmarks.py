"""Loaders for the layouts of public benchmarks: BFCL, GSM8K and BEIR."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from retinue import ConfigurationError
from retinue._support.decoding import FilePath
from retinue.evaluation.datasets import DataSetError
from retinue.evaluation.rows import BadRow, read_rows
from retinue.quality.scoring import Case

T = TypeVar("T")

_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def load_bfcl(path: FilePath) -> list[Case]:
    """The single-turn cases of a BFCL file, or of all in a folder. Score them with `BFCLCalls`."""
    path = Path(path)
    if path.is_dir():
        return [case for file in sorted(path.glob("BFCL_*.json")) for case in load_bfcl(file)]
    answers = None
    if "irrelevance" not in path.name:
        answer_file = path.parent / "possible_answer" / path.name
        answers = dict(_each(answer_file, lambda row, _: (row["id"], row["ground_truth"])))

    def read(row: Any, place: str) -> Case:
        if len(row["question"]) != 1:
            raise ValueError("it has several turns, and only single-turn cases can be read")
        *history, question = row["question"][0]
        functions = [{**f, "parameters": _json_schema(f["parameters"])} for f in row["function"]]
        return Case(
            question["content"],
            [] if answers is None else answers[row["id"]],
            row["id"],
            history=history,
            functions=functions,
            metadata={"category": row["id"].rpartition("_")[0]},
            place=place,
        )

    return list(_each(path, read))


def _json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """BFCL spells its types as Python does."""
    converted = {key: value for key, value in schema.items() if key not in ("type", "optional")}
    if (kind := schema.get("type", "any")) != "any":
        converted["type"] = _JSON_TYPES.get(kind, kind)
    if "items" in schema:
        converted["items"] = _json_schema(schema["items"])
    if "properties" in schema:
        properties = schema["properties"].items()
        converted["properties"] = {n: _json_schema(p) for n, p in properties if isinstance(p, dict)}
    return converted


def load_gsm8k(path: FilePath) -> list[Case]:
    """GSM8K's problems, each expecting its final number. Score them with `Numeric`."""

    def read(row: Any, place: str) -> Case:
        _, marker, answer = row["answer"].rpartition("####")
        if not marker:
            raise ValueError("its answer has no line with ####")
        return Case(row["question"], answer.strip().replace(",", ""), place=place)

    return list(_each(Path(path), read))


def load_beir(folder: FilePath, split: str = "test") -> list[Case]:
    """The judged queries of a BEIR folder. Score them with `Recall`, `MRR` and `NDCG`."""
    folder = Path(folder)
    choices = [f"qrels/{split}.tsv", "qrels.tsv"] if split == "test" else [f"qrels/{split}.tsv"]
    judged = next((folder / name for name in choices if (folder / name).exists()), None)
    if judged is None:
        raise ConfigurationError(f"{folder} has no {' or '.join(choices)}.")
    grades: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for query, document, grade in _each(judged, _judgement):
        grades[query][document] = grade

    def read(row: Any, place: str) -> Case:
        name = str(row["_id"])
        return Case(row["text"], id=name, relevant=grades.get(name), place=place)

    return [case for case in _each(folder / "queries.jsonl", read) if case.relevant]


def _judgement(row: Any, place: str) -> tuple[str, str, float]:
    return row["query-id"], row["corpus-id"], float(row["score"])


def beir_corpus(folder: FilePath) -> Iterator[tuple[str, str]]:
    """The id and the text, title first, of each document in a BEIR folder."""
    return _each(
        Path(folder) / "corpus.jsonl",
        lambda row, _: (str(row["_id"]), f"{row.get('title') or ''}\n{row['text']}".strip()),
    )


def _each(path: Path, read: Callable[[Any, str], T]) -> Iterator[T]:
    for place, row in read_rows(path):
        if isinstance(row, BadRow):
            raise DataSetError([f"{place}: {row.reason}."])
        try:
            value = read(row, place)
        except KeyError as error:
            raise DataSetError([f"{place}: {error} is missing."]) from None
        except (TypeError, ValueError, AttributeError) as error:
            raise DataSetError([f"{place}: {error}."]) from None
        yield value
