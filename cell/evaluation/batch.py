"""Examines a whole data set, in as many processes as asked."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import cv2

from cell.configuration.recipe import Recipe
from cell.evaluation.comparison import Comparison
from cell.evaluation.examiner import Case, Examiner
from cell.evaluation.inspections import LabelledInspection
from cell.evaluation.suitability import face_in_recipe, require_suitable
from cell.records.errors import StorageError
from models.data.entries import load
from models.data.images import DataError, refuse_all
from models.runtime.bundle import Bundle

# Each reader holds a whole sample in memory.
_MAX_READERS = 8
_PICTURES_OF_EACH_MISTAKE = 8


def examine_all(
    cases: Sequence[Case],
    bundle: Bundle,
    recipe: Recipe | None,
    jobs: int,
    on_progress: Callable[[int], None],
) -> list[Comparison]:
    """Names every unusable file before the slow work starts."""

    cores = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(min(cores, _MAX_READERS)) as readers:
        refuse_all(
            list(filter(None, readers.map(partial(_problem, bundle, recipe), cases))), len(cases)
        )
    trials: list[Comparison] = []
    pictured: dict[int | None, list[int]] = {}
    for trial in _trials(cases, bundle, recipe, min(jobs, len(cases)), cores):
        trials.append(trial)
        if trial.picture:
            alike = pictured.setdefault(trial.mistake, [])
            alike.append(len(trials) - 1)
            alike.sort(key=lambda number: trials[number].badness())
            if len(alike) > _PICTURES_OF_EACH_MISTAKE:
                mildest = alike.pop()
                trials[mildest] = replace(trials[mildest], picture=None)
        on_progress(len(trials))
    return trials


def _problem(bundle: Bundle, recipe: Recipe | None, case: Case) -> str | None:
    try:
        if isinstance(case, LabelledInspection):
            for _ in case.stored.captures():
                pass
        else:
            labelled = load(case)
            require_suitable(case, labelled, bundle.manifest)
            face_in_recipe(case, labelled.sample, recipe)
    except (DataError, StorageError) as error:
        return str(error)
    return None


def _trials(
    cases: Sequence[Case], bundle: Bundle, recipe: Recipe | None, jobs: int, cores: int
) -> Iterator[Comparison]:
    if jobs == 1:
        yield from map(Examiner(bundle, recipe, None).examine, cases)
        return
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield from pool.map(partial(_examine, bundle.folder, recipe, max(cores // jobs, 1)), cases)
    except BrokenProcessPool as error:
        raise ChildProcessError("A process died, perhaps out of memory. Lower --jobs") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    # Ctrl-C reaches the whole group, and the parent ends the work.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    cv2.setNumThreads(1)


def _examine(bundle: Path, recipe: Recipe | None, threads: int, case: Case) -> Comparison:
    return _examiner(bundle, recipe, threads).examine(case)


@cache
def _examiner(bundle: Path, recipe: Recipe | None, threads: int) -> Examiner:
    """Made on first use, as an error in a pool's initializer would lose its message."""
    return Examiner(Bundle.open(bundle), recipe, threads)
