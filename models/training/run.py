"""From a data set to a bundle: read, fit, export, validate."""

import hashlib
import math
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import torch

from models.data.entries import DataEntry, DataSet, census, listing
from models.data.fingerprints import Fingerprints, copies_across
from models.data.images import DataError
from models.data.layouts import read_layout
from models.data.split import validation_parts
from models.networks.network import Network
from models.runtime.bundle import (
    REFERENCE,
    Bundle,
    BundleError,
    replacing,
    require_replaceable,
    write_manifest,
)
from models.runtime.manifest import UNFAMILIAR, Architecture, Manifest, TrainingOrigin
from models.runtime.photographs import quality_problem, quality_range
from models.training.examples import Example, prepare
from models.training.export import export, probe, torch_scorer
from models.training.fine_tuning import inherited, open_start, require_fit, trained_network
from models.training.fitting import Trainer
from models.training.options import TrainingOptions, choose_architecture
from models.training.validation import validate

DEFAULT_MINUTES = 15
_EXPORT_S = 8
_MIN_FITTING_S = 2


class Reporter(Protocol):
    def progress(self, stage: str, share: float, detail: str = "") -> None: ...
    def note(self, message: str) -> None: ...


def checkpoint_path(out: Path) -> Path:
    return out.resolve().with_name(out.resolve().name + ".checkpoint")


def train(
    data: Path,
    out: Path,
    options: TrainingOptions,
    reporter: Reporter,
    spent_s: float = 0,
    read: Callable[[Path], DataSet] = read_layout,
) -> Bundle:
    """`spent_s` is what the caller has already used of the time allowed."""
    options.check()
    minutes = options.minutes or (math.inf if options.steps else DEFAULT_MINUTES)
    deadline_s = time.monotonic() - spent_s + 60 * minutes
    architecture = choose_architecture(options.model, options.backbone, options.trunk)
    if (options.good_only or options.unfamiliar) and architecture.name != "shared_trunk":
        raise BundleError("--good-only and --unfamiliar go with the default model only")
    require_replaceable(out)
    start = open_start(options.start) if options.start else None
    if start:
        options = replace(options, lights=tuple(start.manifest.lights))
    keeps_reference = start is not None and REFERENCE in start.manifest.files
    if (out / REFERENCE).exists() and not keeps_reference:
        reporter.note(f"warning: {out} has a reference, which will have to be learned again.")
    found = read(data)
    entries = [entry for entry in found.entries if entry.split != "test"]
    for warning in found.warnings():
        reporter.note(f"warning: {warning}")
    reporter.note(census(entries))
    if options.good_only:
        entries = _good_parts(entries, reporter)
    held_out = validation_parts(entries, options.seed, options.good_only)
    checkpoint = checkpoint_path(out)
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    # Beside the bundle, because the system's temporary folder is often held in memory.
    with TemporaryDirectory(prefix=".training-", dir=checkpoint.parent) as cache:
        examples = prepare(
            entries, Path(cache), lambda share: reporter.progress("Reading", share), options.lights
        )
        training = [example for example in examples if example.entry.part not in held_out]
        validating = [example for example in examples if example.entry.part in held_out]
        _warn_of_copies(training, validating, reporter)
        if start:
            require_fit(start.manifest, examples, _kinds(examples, options))
            network = trained_network(start, options.trunk_weights)
            manifest = _continued(start.manifest, network, examples)
            _warn_of_known_samples(start.manifest, validating, reporter)
        else:
            network, manifest = _untrained(architecture, examples, training, options)
        _warn_of_poor_photographs(examples, manifest, reporter)
        left_s = deadline_s - time.monotonic() - _finishing_s(network, manifest, validating)
        if left_s < _MIN_FITTING_S:
            reporter.note("Reading and validating this data take all the time allowed, or more.")
        data_sha256 = hashlib.sha256(b"".join(example.sha256 for example in examples)).hexdigest()
        job = f"{data_sha256} {replace(options, minutes=None, miss_rate=0)}"
        job += start.sha256 if start else ""
        trainer = Trainer(network, training, manifest.kinds, options.seed, start is not None)
        schedule = trainer.resume(
            checkpoint, job, options.steps or math.inf, max(left_s, _MIN_FITTING_S)
        )
        if not schedule.step and checkpoint.exists():
            kept = checkpoint.replace(checkpoint.with_name(f"{checkpoint.name}.earlier"))
            reporter.note(f"An interrupted run had other data or options. It is kept as {kept}.")
        resumed = f", resuming at step {schedule.step}" if schedule.step else ""
        reporter.note(
            f"Training on {len(training)} samples and validating on {len(validating)}, "
            f"with the {trainer.device.type.upper()}{resumed}."
        )
        trainer.fit(
            schedule,
            options.minutes is None and options.steps is None,
            checkpoint,
            job,
            lambda share, detail: reporter.progress("Training", share, detail),
        )
    provenance = TrainingOrigin(
        data_name=data.resolve().name,
        data_sha256=data_sha256,
        training_parts=len({example.entry.part for example in training}),
        validation_parts=len(held_out),
        seed=options.seed,
        steps=schedule.step,
        torch_version=str(torch.__version__),
        parts=tuple(sorted({example.entry.part for example in examples})),
        fingerprints=tuple(sorted({example.fingerprint for example in examples})),
    )
    with replacing(out) as staging:
        if start:
            provenance = inherited(provenance, start)
            if keeps_reference:
                shutil.copyfile(start.folder / REFERENCE, staging / REFERENCE)
        detector = export(network, manifest.model_copy(update={"provenance": provenance}), staging)
        validated = validate(
            detector,
            [example.entry for example in validating],
            options.miss_rate,
            lambda share: reporter.progress("Validating", share),
            lambda warning: reporter.note(f"warning: {warning}"),
        )
        write_manifest(staging, validated)
    checkpoint.unlink()
    return Bundle.open(out)


def _good_parts(entries: Sequence[DataEntry], reporter: Reporter) -> list[DataEntry]:
    defective = {entry.part for entry in entries if entry.defect}
    if defective:
        reporter.note(f"Leaving out {len(defective)} defective parts.")
    return [entry for entry in entries if entry.part not in defective]


def _warn_of_copies(
    training: Sequence[Example], validating: Sequence[Example], reporter: Reporter
) -> None:
    known, others = (
        {str(example.entry.image): example.fingerprint for example in examples}
        for examples in (training, validating)
    )
    what = "Validation samples that copy training samples; give each pair one part"
    for warning in listing(what, copies_across(known, others)):
        reporter.note(f"warning: {warning}")


def _warn_of_known_samples(
    start: Manifest, validating: Sequence[Example], reporter: Reporter
) -> None:
    known = Fingerprints(start.provenance.fingerprints if start.provenance else ())
    again = [example.entry.image for example in validating if known.find(example.fingerprint)]
    what = "Validation samples that the bundle has seen, which may flatter the thresholds"
    for warning in listing(what, again):
        reporter.note(f"warning: {warning}")


def _warn_of_poor_photographs(
    examples: Sequence[Example], manifest: Manifest, reporter: Reporter
) -> None:
    usual = manifest.photographs
    poor = [
        example.entry.image
        for example in examples
        if usual and example.quality and quality_problem(example.quality, usual)
    ]
    what = "Photographs so much poorer than the rest that the bundle will refuse their like"
    for warning in listing(what, poor):
        reporter.note(f"warning: {warning}")


def _untrained(
    architecture: Architecture,
    examples: Sequence[Example],
    training: Sequence[Example],
    options: TrainingOptions,
) -> tuple[Network, Manifest]:
    segments = options.good_only or any(example.flaws for example in training)
    good_parts = {example.entry.part for example in examples if not example.entry.defect}
    if len(good_parts) < 2 and not all(example.located for example in examples):
        raise DataError("Defects without masks need at least two good parts to compare with.")
    unfamiliar = options.unfamiliar and not options.good_only
    if unfamiliar and not segments:
        raise DataError("--unfamiliar needs masks, and the training parts have none.")
    kinds = _kinds(examples, options)
    if architecture.name == "shared_trunk":
        architecture = architecture.model_copy(
            update={"segments": segments, "unfamiliar": unfamiliar}
        )
    elif architecture.segments and not segments:
        raise DataError(f"{options.model} learns from masks, and the training parts have none.")
    torch.manual_seed(options.seed)
    network = Network(architecture, list(examples[0].lights), kinds)
    network.view.trunk.load_pretrained(options.trunk_weights)
    return network, _manifest(network, kinds, examples)


def _continued(start: Manifest, network: Network, examples: Sequence[Example]) -> Manifest:
    manifest = _manifest(network, start.kinds, examples)
    changes: dict[str, object] = {"reference_parts": start.reference_parts}
    # The reference may be a simulated one, whatever the networks go on to learn from.
    if start.simulated_only and REFERENCE in start.files and not manifest.simulated_only:
        changes |= {"simulated_only": True, "simulated_by_reference": True}
    return manifest.model_copy(update=changes)


def _manifest(network: Network, kinds: list[str], examples: Sequence[Example]) -> Manifest:
    qualities = [example.quality for example in examples if example.quality]
    return Manifest(
        architecture=network.architecture,
        tiling=network.tiling,
        lights=examples[0].lights,
        mm_per_px=examples[0].mm_per_px,
        kinds=kinds,
        models=network.models,
        simulated_only=all(example.simulated for example in examples),
        photographs=quality_range(qualities).model_copy(
            update={"bit_depth": examples[0].entry.conventions.bit_depth}
        )
        if qualities
        else None,
    )


def _kinds(examples: Sequence[Example], options: TrainingOptions) -> list[str]:
    if options.good_only:
        return [UNFAMILIAR]
    labelled = {kind for example in examples for kind in example.kinds}
    labelled |= {example.entry.defect for example in examples if example.entry.defect}
    if UNFAMILIAR in labelled:
        raise DataError(f"The label {UNFAMILIAR} is kept for unlabelled kinds. Use another.")
    return sorted(labelled) + [UNFAMILIAR] * options.unfamiliar


def _finishing_s(network: Network, manifest: Manifest, validating: Sequence[Example]) -> float:
    """The time to keep back for export and validation, from this machine's speed."""
    side_px = 384
    sample = probe(list(manifest.lights), 1, (side_px, side_px), (side_px, side_px))
    scorer = torch_scorer(network.eval(), manifest)
    durations_s = []
    for _ in range(2):
        started_s = time.monotonic()
        scorer.score(sample)
        durations_s.append(time.monotonic() - started_s)
    pixel_s = min(durations_s) / (len(manifest.lights) * side_px**2)
    return _EXPORT_S + 1.2 * pixel_s * sum(example.pixels for example in validating)
