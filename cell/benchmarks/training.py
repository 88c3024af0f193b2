"""How much sooner the default model reaches the component F1 of the first paper's UNet.

The budgets are fixed beforehand and each is a fresh run, so nothing is tuned on the test split.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from cell.benchmarks.measures import BenchmarkError, Measure, Target
from cell.evaluation.inspections import read_data

NOT_MEASURED = Measure(
    "training_speedup", "Faster to train, to the UNet's F1", "×", None, Target(4, 10)
)
# A little inside the aim and the reach, since a run may overstep its time.
_SHARES_OF_UNET_TIME = (1 / 11, 1 / 4.4, 1 / 2, 1)


def require_test_masks(data: Path) -> None:
    """Raises DataError too."""
    if not any(entry.split == "test" and entry.mask for entry in read_data(data).entries):
        raise BenchmarkError(f"{data} needs a test split with masks, to measure F1 on")


def measure(data: Path, unet_minutes: float, scratch: Path) -> Iterator[Measure]:
    unet_s, unet_f1 = train_and_score(data, "unet", unet_minutes, scratch / "unet")
    yield Measure("unet_f1", f"F1 of the paper's UNet, after {unet_s:.0f} s", "", unet_f1)
    if not unet_f1:
        yield replace(NOT_MEASURED, note="the UNet learnt nothing: give it longer")
        return
    for number, share in enumerate(_SHARES_OF_UNET_TIME):
        took_s, f1 = train_and_score(data, "default", share * unet_s / 60, scratch / "default")
        name = f"F1 of the default model, after {took_s:.0f} s"
        yield Measure(f"default_f1_{number}", name, "", f1)
        if f1 >= unet_f1:
            yield replace(NOT_MEASURED, value=unet_s / took_s, note="one seed; whole commands")
            return
    yield replace(NOT_MEASURED, value=0.0, note="not reached in the UNet's own time")


def train_and_score(data: Path, model: str, minutes: float, out: Path) -> tuple[float, float]:
    started_s = time.monotonic()
    _cell("train", data.absolute(), f"--out={out}", f"--model={model}", f"--minutes={minutes}")
    took_s = time.monotonic() - started_s
    scores = _cell("evaluate", data.absolute(), f"--models={out}", f"--report={out}.html")
    return took_s, scores["components"]["f1"] or 0.0


def _cell(*arguments: object) -> dict[str, Any]:
    command = [sys.executable, "-P", "-m", "cell", *map(str, arguments), "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        raise BenchmarkError(f"`cell {arguments[0]}` ended with status {done.returncode}")
    return dict(json.loads(done.stdout.splitlines()[-1]))
