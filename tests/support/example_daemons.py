"""What lets the example settings run without trained models or rendering."""

from functools import partial
from pathlib import Path

import cell
from cell.daemon import daemon, device_factory, inspectors
from drivers.sim.cell import SimulatedCell
from models.runtime.bundle import write_manifest
from tests.support.bench import ScriptedInference
from tests.support.stored_parts import make_bundle

EXAMPLES = Path(cell.__file__).with_name("examples")


def make_panel_bundle(folder):
    lights = {"white": "white", "fringes": "phase_shift"}
    changes = {"lights": lights, "mm_per_px": 0.25, "simulated_only": True}
    write_manifest(folder, make_bundle(folder).manifest.model_copy(update=changes))
    return folder


def use_script(patch, view_s=0):
    """`patch` is like setattr. Returns the inference that every daemon will then use."""
    inference = ScriptedInference()
    inference.view_s = view_s
    patch(daemon, "ChildInference", lambda *_: inference)
    patch(device_factory, "SimulatedCell", partial(SimulatedCell, render=False))
    return inference


def serve_red_spotter(*args):
    """The real inspector in the real child, with a stand-in for the networks."""
    from tests.cell.cli.test_inspect import RedSpotter

    inspectors.Detector = lambda bundle, *_: RedSpotter(bundle)
    return inspectors.Inspectors(*args)
