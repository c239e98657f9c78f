"""Running a data set: concurrently, with repeats, and from where an earlier run stopped."""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import fmean
from typing import Any, BinaryIO

import msgspec
from msgspec import structs

from retinue import Agent, ConfigurationError
from retinue._support.decoding import FilePath
from retinue._support.progress import progress_bar
from retinue._support.runtime import blocking, run_all
from retinue.core.knowledge import Retriever
from retinue.core.text import digest, encode_json, shorten
from retinue.evaluation.answers import Match, as_text
from retinue.evaluation.calls import BFCLCalls, ToolCalls, describe_calls
from retinue.evaluation.datasets import DataSet, DataSetError, load_cases
from retinue.evaluation.dry_run import DryRun
from retinue.evaluation.judges import SimulatedUser
from retinue.evaluation.results import OVERALL, Report, Result
from retinue.evaluation.retrieval import NDCG, deepest_rank
from retinue.evaluation.targets import Target, as_target
from retinue.quality.scoring import Case, Evaluator, Evaluators, Score, Scorer, Trial

logger = logging.getLogger("retinue")

_PROGRESS_HEADER = b'"retinue evaluation progress"\n'


async def evaluate(
    target: Agent | Retriever | Callable[[Any], Any],
    cases: DataSet,
    evaluators: Evaluators | None = None,
    *,
    repeats: int = 1,
    concurrency: int = 8,
    timeout: float | None = 600,
    allow: Collection[str] = (),
    stubs: Mapping[str, Any] | None = None,
    simulated_user: SimulatedUser | None = None,
    output: Any = None,
    resume: FilePath | None = None,
    progress: bool = False,
) -> Report:
    """Score an agent, a retriever or a function on a data set.

    Args:
        target: An agent runs as a copy, with a temporary store and under `DryRun`. Anything else
            runs as it is, and cannot take `allow`, `stubs`, `simulated_user` or `output`.
        cases: A file, or a list of `Case`s or dicts.
        evaluators: By default, those that fit what the cases expect.
        repeats: Attempts at each case.
        concurrency: Attempts at once.
        timeout: Seconds for an attempt, and as many again for its scoring.
        allow: Tools with side effects that really run.
        stubs: By tool, what it returns instead of running.
        simulated_user: Plays the user, with each input as a goal.
        output: The type of structured output to ask for.
        resume: A file that keeps each result as it comes. Those in it are not made again.
        progress: Show a bar on standard error.
    """
    if repeats < 1 or concurrency < 1:
        raise ConfigurationError("`repeats` and `concurrency` must be at least 1.")
    for_agents = {
        "allow": allow,
        "stubs": stubs,
        "simulated_user": simulated_user,
        "output": output,
    }
    if not isinstance(target, Agent) and (given := [n for n in for_agents if for_agents[n]]):
        raise ConfigurationError(
            f"`{given[0]}` applies only to an agent. A function or a retriever runs as it is, with "
            "all its side effects, so evaluate the agent itself or leave that out."
        )
    loaded = load_cases(cases)
    scorer = Scorer(default_evaluators(loaded) if evaluators is None else evaluators)
    if OVERALL in scorer.evaluators:
        raise ConfigurationError(f"{OVERALL!r} names the overall mean. Rename that evaluator.")
    depth = deepest_rank(scorer.evaluators.values())
    adapted = as_target(target, DryRun(allow, stubs), simulated_user, output, depth)
    run = _Run(adapted, scorer, timeout, [(case, n) for case in loaded for n in range(repeats)])
    start = time.perf_counter()
    with ExitStack() as stack:
        if resume is not None:
            settings = (adapted.identity, scorer.evaluators, simulated_user, output, allow, stubs)
            stack.enter_context(run.resume_from(Path(resume), _stable_text(settings)))
        show = stack.enter_context(progress_bar("Evaluating", shown=progress))
        show(len(run.results), len(run.jobs))
        waiting = iter([index for index in range(len(run.jobs)) if index not in run.results])
        await run_all(run.work(waiting, show) for _ in range(min(concurrency, len(run.jobs))))
    results = [run.results[index] for index in range(len(run.jobs))]
    return Report(adapted.name, results, time.perf_counter() - start)


evaluate_sync = blocking(evaluate)


def default_evaluators(cases: list[Case]) -> list[Evaluator]:
    """The evaluators for what the cases expect."""
    bare = [c for c in cases if c.expected is None and c.tools is None and c.relevant is None]
    if bare:
        raise DataSetError([f"{case.place}: it has no expected answer." for case in bare])
    if cases and all(case.functions is not None and case.tools is None for case in cases):
        return [BFCLCalls()]
    fitting = {"expected": Match(), "tools": ToolCalls(), "relevant": NDCG()}
    return [e for name, e in fitting.items() if any(getattr(c, name) is not None for c in cases)]


class _Run:
    """The attempts of one run, by their position."""

    def __init__(
        self, target: Target, scorer: Scorer, timeout: float | None, jobs: list[tuple[Case, int]]
    ) -> None:
        self.jobs = jobs
        self.results: dict[int, Result] = {}
        self._target = target
        self._scorer = scorer
        self._timeout = timeout
        self._file: BinaryIO | None = None
        self._keys: list[str] = []

    def resume_from(self, path: Path, settings: str) -> BinaryIO:
        """Reuse the saved results of attempts that had the same case and settings, and no error."""
        self._keys = [
            digest(settings, _stable_text(structs.replace(case, place="")), repeat)
            for case, repeat in self.jobs
        ]
        try:
            self._file = file = path.open("a+b")
        except OSError as error:
            raise ConfigurationError(f"Cannot open {path}: {error.strerror}.") from error
        file.seek(0)
        header = file.readline()
        if header not in (b"", _PROGRESS_HEADER):
            file.close()
            raise ConfigurationError(f"{path} is not the progress of a run. Name another file.")
        earlier = {}
        for line in file:
            # A run that was killed may have left half a line.
            with suppress(ValueError):
                key, result = msgspec.json.decode(line, type=tuple[str, Result])
                earlier[key] = result
        file.write(b"\n" if header else _PROGRESS_HEADER)
        self.results = {index: earlier[k] for index, k in enumerate(self._keys) if k in earlier}
        return file

    async def work(self, waiting: Iterator[int], show: Callable[[int, int], None]) -> None:
        for index in waiting:
            result = self.results[index] = await self._attempt(*self.jobs[index])
            if self._file is not None and not result.errored:
                self._file.write(encode_json((self._keys[index], result)) + b"\n")
                self._file.flush()
            show(len(self.results), len(self.jobs))
            # A model in memory never suspends, and would keep cancellation waiting.
            await asyncio.sleep(0)

    async def _attempt(self, case: Case, repeat: int) -> Result:
        trial, problem = Trial(case), ""
        try:
            async with asyncio.timeout(self._timeout) as deadline:
                trial = await self._target.attempt(case)
            async with asyncio.timeout(self._timeout) as deadline:
                scores = await self._scorer.score(trial)
        except Exception as error:
            logger.debug("The case %s failed.", case.id, exc_info=True)
            problem = shorten(f"{type(error).__name__}: {error}", 2_000)
            if deadline.expired():
                problem = f"It took more than {self._timeout:g} s."
            scores = dict.fromkeys(self._scorer.evaluators, Score(0.0))
        if not scores:
            problem = problem or "No evaluator applies to this case."
        expected = describe_calls(case.tools) if case.tools else None
        return Result(
            case.id,
            trial.input,
            fmean([score.value for score in scores.values()] or [0.0]),
            scores,
            expected if case.expected is None else as_text(case.expected),
            trial.output,
            trial.calls,
            problem,
            repeat,
            trial.seconds,
            trial.usage.total_tokens,
            trial.usage.cost,
            trial.not_run,
        )


def _stable_text(value: Any) -> str:
    """A `repr` that is the same in every process."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
