"""A report as one HTML file, which runs no script and loads nothing."""

import html
from collections import Counter
from importlib.resources import files

from retinue.core.text import shorten
from retinue.evaluation.calls import describe_calls
from retinue.evaluation.gates import Gate
from retinue.evaluation.reports.summary import (
    Metric,
    Outcome,
    counted,
    describe_change,
    dropped,
    metrics,
    outcomes,
    printable,
    totals,
)
from retinue.evaluation.results import Report, Result

MAX_TEXT = 4_000
_BINS = 10
_REGRESSIONS_SHOWN = 5
_KINDS = {"worse": "Worse", "better": "Better", "new": "New", "error": "Errors", "failed": "Failed"}


def html_report(report: Report, gate: Gate | None = None) -> str:
    """Return an HTML page with the gate's verdict, charts, and every case beside its baseline."""
    gate = gate or Gate()
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    figures = {"score": f"{report.score:.3f}", **totals(report)}
    tiles = "".join(
        f"<div><dt>{name}</dt><dd>{_text(value)}</dd></div>" for name, value in figures.items()
    )
    seconds = [result.seconds for result in report.results]
    cases = outcomes(report, gate.baseline)
    changes = _regressions(cases) if gate.baseline else ""
    changes += _dropped(dropped(report, gate.baseline))
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Evaluation of {_text(report.name)}</title>
<style>{style}</style>
<main>
<h1>Evaluation of {_text(report.name)}</h1>
{_verdict(report, gate)}
{changes}
<dl class="tiles">{tiles}</dl>
<h2>Metrics</h2>
{_metrics_table(report, gate)}
<div class="charts">
{_histogram("Cases by score", list(report.by_case().values()), 1, "")}
{_histogram("Attempts by time", seconds, max(seconds, default=0) or 1, " s")}
</div>
<h2>Cases</h2>
{_cases(cases, has_baseline=gate.baseline is not None)}
</main>
</html>
"""


def _text(text: str) -> str:
    return html.escape(printable(shorten(text, MAX_TEXT)))


def _verdict(report: Report, gate: Gate) -> str:
    items = [
        f'<li><b class="{"better" if c.passed else "worse"}">{"PASS" if c.passed else "FAIL"}</b> '
        f"<span>{_text(c.detail)}</span></li>"
        for c in gate.check(report).conditions
    ]
    return f'<ul class="gate">{"".join(items)}</ul>' if items else ""


def _regressions(cases: list[Outcome]) -> str:
    worse = [case for case in cases if case.change < 0]
    if not worse:
        return '<h2 class="better">No case got worse</h2>'
    items = [
        f"<li><b>{case.before.score:.2f} → {case.score:.2f}</b><div>{_name(case)}"
        f"<small>Was: {_text(shorten(case.before.worst.output, 160))}</small>"
        f"<small>Now: {_text(shorten(case.worst.error or case.worst.output, 160))}</small></div>"
        for case in worse[:_REGRESSIONS_SHOWN]
        if case.before
    ]
    rest = len(worse) - len(items)
    more = f'<p><a href="#all">And {rest:,} more</a>, first among the cases below.' if rest else ""
    heading = f'<h2 class="worse">{counted(len(worse), "case")} got worse</h2>'
    return f'{heading}<ol class="regressions">{"".join(items)}</ol>{more}'


def _dropped(cases: list[Outcome]) -> str:
    if not cases:
        return ""
    items = "".join(
        f"<li>{_name(case)} <small>{_text(case.worst.id)}, was {case.score:.2f}</small>"
        for case in cases
    )
    is_open = " open" if len(cases) <= _REGRESSIONS_SHOWN else ""
    heading = f"<summary>Dropped: {counted(len(cases), 'case')} of the baseline</summary>"
    return f'<details class="dropped"{is_open}>{heading}<ul>{items}</ul></details>'


def _name(case: Outcome) -> str:
    return _text(shorten(case.worst.input, 160))


def _metrics_table(report: Report, gate: Gate) -> str:
    compared = "<th>Baseline<th>Change" if gate.baseline else ""
    rows = []
    for metric in metrics(report, gate):
        cells = [str(metric.cases), f"{metric.now.mean:.3f}", _bar(metric)]
        if gate.baseline:
            before = "" if metric.before is None else f"{metric.before:.3f}"
            cells += [before, describe_change(metric.change)]
        rows.append(f"<tr><th>{_text(metric.name)}" + "".join(f"<td>{cell}" for cell in cells))
    legend = f"With {gate.confidence:.0%} interval" + (", and baseline ●" if gate.baseline else "")
    body = "".join(rows)
    head = f'<tr><th>Metric<th>Cases<th>Mean<th class="wide">{legend}{compared}'
    return f'<div class="scroll" tabindex="0"><table class="metrics">{head}{body}</table></div>'


def _bar(metric: Metric) -> str:
    mean, low, high = metric.now
    before = "" if metric.before is None else f'<circle cx="{metric.before:.1%}" cy="9" r="4"/>'
    return (
        f'<svg height="18" width="100%" role="img" aria-label="{low:.3f} to {high:.3f}">'
        '<rect class="track" width="100%" height="18" rx="3"/>'
        f'<rect width="{mean:.1%}" height="18" rx="3"/>'
        f'<line x1="{low:.1%}" x2="{high:.1%}" y1="9" y2="9"/>{before}</svg>'
    )


def _histogram(title: str, values: list[float], top: float, unit: str) -> str:
    counts = Counter(min(int(value / top * _BINS), _BINS - 1) for value in values)
    tallest = max(counts.values(), default=1)
    bars = []
    for position, count in sorted(counts.items()):
        x, height = position * 40, max(count / tallest * 100, 1)
        bars.append(
            f'<rect x="{x + 2}" y="{120 - height:.1f}" width="36" height="{height:.1f}" rx="2"/>'
            f'<text x="{x + 20}" y="{115 - height:.1f}" text-anchor="middle">{count}</text>'
        )
    return (
        f'<figure><figcaption>{title}</figcaption><svg viewBox="0 0 400 140" role="img" '
        f'aria-label="{title}">{"".join(bars)}<line class="axis" x2="400" y1="120" y2="120"/>'
        f'<text y="136">0</text><text x="400" y="136" text-anchor="end">{top:.3g}{unit}</text>'
        "</svg></figure>"
    )


def _cases(cases: list[Outcome], *, has_baseline: bool) -> str:
    kinds = [_kinds(case, has_baseline) for case in cases]
    counts = Counter(kind for each in kinds for kind in each)
    labels = {"all": f"All {len(cases):,}"}
    labels |= {kind: f"{label} {counts[kind]:,}" for kind, label in _KINDS.items() if counts[kind]}
    filters = "".join(
        f'<label><input type="radio" name="show" id="{kind}"{" checked" * (kind == "all")}> '
        f"{label}</label>"
        for kind, label in labels.items()
    )
    columns = ["Input", "Expected", "Answer", "Score"]
    if has_baseline:
        columns += ["Baseline's answer", "Was"]
    rows = []
    for case, classes in zip(cases, kinds, strict=True):
        # On a phone the cells stand below one another, each under its column's name.
        named = zip(columns, _cells(case), strict=False)
        cells = "".join(f'<td data-column="{column}">{cell}' for column, cell in named)
        rows.append(f'<tr class="{" ".join(classes)}">{cells}</tr>\n')
    head = "".join(f"<th>{column}" for column in columns)
    table = f'<table class="cases"><thead><tr>{head}</thead><tbody>{"".join(rows)}</tbody></table>'
    return f'<p class="filters">{filters}</p>{table}'


def _kinds(case: Outcome, has_baseline: bool) -> list[str]:
    holds = {
        "worse": case.change < 0,
        "better": case.change > 0,
        "new": has_baseline and case.before is None,
        "error": case.errored,
        "failed": not case.passed,
    }
    return [kind for kind in _KINDS if holds[kind]]


def _cells(case: Outcome) -> list[str]:
    result, before = case.worst, case.before
    return [
        f"<p>{_text(result.input)}</p><small>{_text(result.id)}</small>",
        f"<p>{_text(result.expected)}</p>" if result.expected else "",
        _answer(result),
        _score(case),
        _answer(before.worst) if before else "New case",
        f"{before.score:.2f}" if before else "",
    ]


def _score(case: Outcome) -> str:
    arrow = " ▼" if case.change < 0 else " ▲" if case.change > 0 else ""
    scores = case.worst.scores
    notes = [f"{name} {score.value:.2f}" for name, score in scores.items() if len(scores) > 1]
    if len(case.attempts) > 1:
        passed = sum(attempt.passed for attempt in case.attempts)
        notes.insert(0, f"{passed} of {len(case.attempts)} attempts passed")
    return f"<b>{case.score:.2f}{arrow}</b>{_notes(notes)}"


def _answer(result: Result) -> str:
    calls = describe_calls(result.calls)
    notes = [result.explanation] if calls in result.explanation else [calls, result.explanation]
    return f"<p>{_text(result.output)}</p>{_notes(notes)}"


def _notes(notes: list[str]) -> str:
    return "".join(f"<small>{_text(note)}</small>" for note in notes if note)
