"""`retinue eval`: score an agent on a data set, and gate on the result."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from retinue import ConfigurationError, evaluation
from retinue.cli.loading import add_agent_options, load_agent, load_object, refuse_options
from retinue.cli.options import add_json_option, positive_number
from retinue.evaluation.results import write_file

GATE_FAILED = 1
_LAYOUTS = {
    "cases": (evaluation.load_cases, []),
    "bfcl": (evaluation.load_bfcl, []),
    "gsm8k": (evaluation.load_gsm8k, ["numeric"]),
    "beir": (evaluation.load_beir, ["ndcg", "recall", "mrr"]),
}
_PLAIN = {
    "match": evaluation.Match,
    "exact": evaluation.Exact,
    "contains": evaluation.Contains,
    "pattern": evaluation.Pattern,
    "numeric": evaluation.Numeric,
    "tool_calls": evaluation.ToolCalls,
    "recall": evaluation.Recall,
    "mrr": evaluation.MRR,
    "ndcg": evaluation.NDCG,
    "safety": evaluation.Safety,
}
_JUDGED = {
    "judge": evaluation.Judge,
    "pairwise": evaluation.Pairwise,
    "faithfulness": evaluation.Faithfulness,
}
_WITH_RUBRIC = {"judge", "pairwise"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", help="module:agent, or an agent's file")
    parser.add_argument("cases", help="a JSONL, JSON, YAML or CSV file, or a benchmark's")
    add_agent_options(parser)

    add = parser.add_argument_group("scoring").add_argument
    add("--layout", choices=_LAYOUTS, default="cases", help="how the data set is laid out")
    names = ", ".join([*_PLAIN, *_JUDGED])
    add("-e", "--evaluator", action="append", metavar="NAME", help=f"{names}, or module:function")
    add("--judge", metavar="MODEL", help="the model that judges, and plays the user")
    add("--rubric", help="what the judge looks for")
    add(
        "--simulate",
        type=positive_number,
        metavar="TURNS",
        help="inputs are the goals of a simulated user",
    )

    add = parser.add_argument_group("running").add_argument
    add("--sample", type=positive_number, metavar="N", help="only N cases, evenly spaced")
    add("--repeats", type=int, default=1, metavar="N", help="attempts at each case")
    add("--concurrency", type=int, default=8, metavar="N", help="attempts at once (default: 8)")
    add("--timeout", type=float, default=600, metavar="SECONDS", help="for one attempt")
    add(
        "--allow-tool",
        action="append",
        default=[],
        metavar="TOOL",
        help="let its side effects happen",
    )
    add("--resume", metavar="FILE", help="keep progress here, and go on from it")

    add = parser.add_argument_group("the gate").add_argument
    add("--min-score", type=float, metavar="X", help="the least overall score, from 0 to 1")
    add("--min", action="append", type=_minimum, metavar="NAME=X", help="the same for one metric")
    add("--max-errors", type=int, metavar="N", help="how many attempts may end in an error")
    add("--baseline", metavar="FILE", help="an earlier --save, which the run must hold up to")
    add("--tolerance", type=float, metavar="X", help="a drop that is accepted")
    add("--confidence", type=float, default=0.95, metavar="X", help="of the intervals")

    add = parser.add_argument_group("reports").add_argument
    add("--save", metavar="FILE", help="write the report as JSON, which can be a --baseline")
    add("--junit", metavar="FILE", help="write it as JUnit XML")
    add("--html", metavar="FILE", help="write it as a web page")
    add_json_option(parser)


async def run(arguments: argparse.Namespace) -> int:
    gate = evaluation.Gate(
        arguments.min_score,
        minimums=dict(arguments.min or ()),
        baseline=arguments.baseline,
        tolerance=arguments.tolerance or 0,
        confidence=arguments.confidence,
        max_errors=arguments.max_errors,
    )
    _check_outputs(arguments)
    load, usual = _LAYOUTS[arguments.layout]
    cases = _sample(load(arguments.cases), arguments.sample)
    names = arguments.evaluator or (["judge"] if arguments.rubric else usual)
    _refuse_unused(arguments, names)
    user = None
    if arguments.simulate:
        user = evaluation.SimulatedUser(_judge_model(arguments), turns=arguments.simulate)
    async with load_agent(arguments.agent, arguments, durable=False) as agent:
        report = await evaluation.evaluate(
            agent,
            cases,
            [_evaluator(name, arguments) for name in names] or None,
            repeats=arguments.repeats,
            concurrency=arguments.concurrency,
            timeout=arguments.timeout,
            allow=arguments.allow_tool,
            simulated_user=user,
            resume=arguments.resume,
            progress=sys.stderr.isatty(),
        )
    passed = bool(gate.check(report))
    _write_reports(report, gate, arguments, passed=passed)
    try:
        if arguments.json:
            print(report.json(), flush=True)
        else:
            evaluation.print_report(report, gate)
    except BrokenPipeError:
        # A reader that has seen enough must not change the verdict.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0 if passed else GATE_FAILED


def _minimum(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError("write it as NAME=X, such as match=0.9")
    return name, float(value)


def _same_file(one: str | None, other: str | None) -> bool:
    return bool(one and other and Path(one).resolve() == Path(other).resolve())


def _refuse_unused(arguments: argparse.Namespace, evaluators: list[str]) -> None:
    refuse_options(arguments, ["store"], "in an evaluation, which uses a temporary store")
    if not arguments.baseline:
        refuse_options(arguments, ["tolerance"], "without --baseline")
    if _WITH_RUBRIC.isdisjoint(evaluators):
        refuse_options(arguments, ["rubric"], "without -e judge or -e pairwise")
    if _JUDGED.keys().isdisjoint(evaluators) and not arguments.simulate:
        refuse_options(arguments, ["judge"], "without --rubric, --simulate or a judged evaluator")


def _check_outputs(arguments: argparse.Namespace) -> None:
    for path in (arguments.save, arguments.junit, arguments.html):
        if _same_file(path, arguments.cases):
            raise ConfigurationError(f"A report would overwrite the data set {path}.")
    for path in (arguments.junit, arguments.html):
        if _same_file(path, arguments.baseline):
            raise ConfigurationError(f"A report would overwrite the baseline {path}.")


def _write_reports(
    report: evaluation.Report, gate: evaluation.Gate, arguments: argparse.Namespace, *, passed: bool
) -> None:
    # A failed run that replaced its own baseline would let the next one pass.
    if arguments.save and (passed or not _same_file(arguments.save, arguments.baseline)):
        report.save(arguments.save)
    if arguments.junit:
        write_file(arguments.junit, evaluation.junit_report(report, gate))
    if arguments.html:
        write_file(arguments.html, evaluation.html_report(report, gate))


def _sample(cases: list[evaluation.Case], size: int | None) -> list[evaluation.Case]:
    if size is None or size >= len(cases):
        return cases
    return [cases[position * len(cases) // size] for position in range(size)]


def _judge_model(arguments: argparse.Namespace) -> str:
    if not arguments.judge:
        raise ConfigurationError("Name the model that judges: --judge provider:model.")
    return str(arguments.judge)


def _evaluator(name: str, arguments: argparse.Namespace) -> Any:
    if name in _PLAIN:
        return _PLAIN[name]()
    if name in _JUDGED:
        has_rubric = arguments.rubric and name in _WITH_RUBRIC
        return _JUDGED[name](_judge_model(arguments), *[arguments.rubric] if has_rubric else [])
    if ":" in name:
        return load_object(name)
    raise ConfigurationError(
        f"There is no evaluator {name!r}. Choose from {', '.join([*_PLAIN, *_JUDGED])}, "
        "or name your own as module:function."
    )
