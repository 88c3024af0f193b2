"""A bundle, run by ONNX Runtime."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from models.runtime.bundle import FACE_GRAPH, KNOWN_ANSWER, VIEW_GRAPH, Bundle, BundleError
from models.runtime.known_answer import KNOWN_ANSWER_TOLERANCE, known_answer_error
from models.runtime.photographs import measure_quality, quality_problem
from models.runtime.reference import read_reference
from models.runtime.scoring import Scorer
from models.sample import PHOTOGRAPH_LIGHT

_CUDA = "CUDAExecutionProvider"
_PROVIDER_REMEDY = (
    "For an NVIDIA card, install its driver and onnxruntime-gpu as docs/installing.md says. "
    "To run on the CPU, remove `inference.providers`"
)


class Detector(Scorer):
    reference: Mapping[str, NDArray[Any]] | None = None

    def __init__(
        self, bundle: Bundle, threads: int | None = None, providers: Sequence[str] | None = None
    ) -> None:
        providers = providers or ["CPUExecutionProvider"]
        available = onnxruntime.get_available_providers()
        if missing := [name for name in providers if name not in available]:
            raise BundleError(
                f"ONNX Runtime has no {missing[0]}; it has {', '.join(available)}. "
                + _PROVIDER_REMEDY
            )
        if _CUDA in providers:
            # pip puts CUDA's libraries where the loader does not look.
            with redirect_stdout(sys.stderr):
                onnxruntime.preload_dlls()
        # The runtime's own default counts the machine's cores, not those that we may use.
        threads = threads or len(os.sched_getaffinity(0))
        view_graph, face_graph = (
            OnnxGraph(bundle.folder / name, threads, providers) for name in (VIEW_GRAPH, FACE_GRAPH)
        )
        super().__init__(bundle.manifest, view_graph, face_graph, threads)
        self.bundle, self.reference = bundle, read_reference(bundle)
        try:
            error = known_answer_error(bundle.folder / KNOWN_ANSWER, bundle.manifest, self)
        except ValueError as cause:
            raise BundleError(f"{bundle.folder}: the manifest does not fit the graphs") from cause
        if error > KNOWN_ANSWER_TOLERANCE:
            raise BundleError(
                f"{bundle.folder}: the models' scores for their known input are off by "
                f"{error:.3g}, so they are not the trained ones on {providers[0]}"
            )

    def photograph_problem(self, rgb: NDArray[np.uint8]) -> str | None:
        """Why the models' opinion of this photograph would mean nothing, if so."""
        manifest = self.bundle.manifest
        if list(manifest.lights) != [PHOTOGRAPH_LIGHT] or manifest.mm_per_px is not None:
            return "these models were trained on a cell's views, not on plain photographs"
        if manifest.photographs is None:
            return None
        return quality_problem(measure_quality(rgb), manifest.photographs)


@cache
def _share_working_memory() -> None:
    """Otherwise every graph of every bundle keeps as much as it ever needed."""
    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({}))


class OnnxGraph:
    def __init__(self, path: Path, threads: int, providers: Sequence[str]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Spinning between calls would take a core from the cell's other work.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.inter_op.allow_spinning", "0")
        _share_working_memory()
        options.add_session_config_entry("session.use_env_allocators", "1")
        # Sizes vary from call to call, and a memory plan is kept for each.
        options.enable_mem_pattern = False
        try:
            # By default a provider that fails, now or in any run, is swapped for the CPU.
            self._session = onnxruntime.InferenceSession(
                path, options, providers=list(providers), enable_fallback=False
            )
        except Exception as error:  # The runtime's errors share no narrower base.
            raise BundleError(f"{path} does not load on {providers[0]}: {error}") from error
        # One whose libraries do not load is dropped even so, with only a line in the log.
        if dropped := [name for name in providers if name not in self._session.get_providers()]:
            raise BundleError(
                f"{dropped[0]} did not start; ONNX Runtime has logged why. {_PROVIDER_REMEDY}"
            )
        self._inputs = [entry.name for entry in self._session.get_inputs()]

    def __call__(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[np.float32]]:
        return list(self._session.run(None, dict(zip(self._inputs, inputs, strict=True))))
