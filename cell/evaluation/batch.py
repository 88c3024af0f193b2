"""Examines a whole data set, in as many processes as asked."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial

import cv2

from cell.configuration.recipe import Recipe
from cell.evaluation.examiner import Examiner, require_suitable
from cell.evaluation.trial import Trial
from models.data.images import DataError, refuse_all
from models.data.index import Entry, load
from models.runtime.bundle import Bundle

# Each reader holds a whole sample in memory.
_MAX_READERS = 8
_PICTURES_OF_EACH_MISTAKE = 8

_examiner_in_worker = cache(Examiner)


def examine_all(
    entries: Sequence[Entry],
    bundle: Bundle,
    recipe: Recipe | None,
    jobs: int,
    on_progress: Callable[[int], None],
) -> list[Trial]:
    """Names every unusable file before the slow work starts."""

    def problem(entry: Entry) -> str | None:
        try:
            require_suitable(entry, load(entry), bundle.manifest, recipe)
        except DataError as error:
            return str(error)
        return None

    cores = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(min(cores, _MAX_READERS)) as readers:
        refuse_all(list(filter(None, readers.map(problem, entries))), len(entries))
    trials: list[Trial] = []
    pictured: dict[int | None, list[int]] = {}
    for trial in _trials(entries, bundle, recipe, min(jobs, len(entries)), cores):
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


def _trials(
    entries: Sequence[Entry], bundle: Bundle, recipe: Recipe | None, jobs: int, cores: int
) -> Iterator[Trial]:
    if jobs == 1:
        yield from map(Examiner(bundle.folder, recipe, None).examine, entries)
        return
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield from pool.map(partial(_examine, bundle, recipe, max(cores // jobs, 1)), entries)
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    # Ctrl-C reaches the whole group, and the parent ends the work.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    cv2.setNumThreads(1)


def _examine(bundle: Bundle, recipe: Recipe | None, threads: int, entry: Entry) -> Trial:
    return _examiner_in_worker(bundle.folder, recipe, threads).examine(entry)
