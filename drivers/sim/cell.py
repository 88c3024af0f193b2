"""A whole simulated cell: its devices, and what an operator can do to it."""

from collections import deque

from drivers.arm.interface import Joints
from drivers.panel.interface import Button, PanelOutputs
from drivers.process.child import ChildProcess
from drivers.sim.arrays import seeded
from drivers.sim.devices.axes import PARKED_JOINTS_DEG, SimulatedArm, SimulatedTurntable
from drivers.sim.devices.camera import RenderWorker, SimulatedCamera
from drivers.sim.devices.display import SimulatedDisplay
from drivers.sim.devices.panel import SimulatedPanel, SimulatedScanner
from drivers.sim.devices.world import Exposure, LoggedMove, World, now_s
from drivers.sim.faults import Fault
from drivers.sim.optics.rig import Rig
from drivers.sim.parts import Part, PartType, make_part
from drivers.sim.solids.parts import MeshFile, make_mesh_part

__all__ = ["Exposure", "Fault", "LoggedMove", "SimulatedCell"]


class SimulatedCell:
    """It starts empty, parked and homed, with the door closed and the arm not yet enabled."""

    def __init__(
        self,
        seed: int,
        part_type: PartType,
        time_scale: float = 1.0,
        render: bool = True,
        rig: Rig | None = None,
        joints_deg: Joints = PARKED_JOINTS_DEG,
        mesh: MeshFile | None = None,
    ) -> None:
        """`time_scale` multiplies every wait. Without `render`, frames are tiny and blank.

        With a `mesh`, parts have its shape, and only their finish and flaws from `part_type`.
        """
        self.part_type, self.mesh = part_type, mesh
        self._part_seeds = seeded("batch", seed)
        layout = self.rig = rig or Rig().as_built(seed)
        self.world = World(time_scale)
        """The safety circuit and the injected faults, to which the emulators are wired too."""
        world = self.world
        renderer = ChildProcess("camera", RenderWorker, seed, layout) if render else None
        self.arm = SimulatedArm(world, joints_deg)
        self.turntable = SimulatedTurntable(world)
        self.panel = SimulatedPanel(world, layout.lamps)
        self.scanner = SimulatedScanner(world)
        self.display = SimulatedDisplay(world)
        self.camera = SimulatedCamera(world, self._observe, renderer)

    @property
    def part(self) -> Part | None:
        return self.world.part

    @property
    def outputs(self) -> PanelOutputs:
        return self.panel.outputs

    @property
    def lamps(self) -> frozenset[str]:
        if Fault.DEAD_CORNER_LAMP in self.world.faults:
            return self.panel.lit - {"corner-2"}
        return frozenset() if Fault.DEAD_LAMPS in self.world.faults else self.panel.lit

    @property
    def moving(self) -> bool:
        return self.arm.moving or self.turntable.moving

    @property
    def log(self) -> deque[LoggedMove | Exposure]:
        """The latest motions and exposures, oldest first."""
        return self.world.log

    def next_part(self, defective: bool | None = None) -> Part:
        """Another part from this cell's seeded batch."""
        seed = int(self._part_seeds.integers(2**62))
        if self.mesh:
            return make_mesh_part(self.mesh, self.part_type, seed, defective)
        return make_part(self.part_type, seed, defective)

    def load_part(self, part: Part) -> None:
        self.world.part, self.world.side = part, 0
        self.world.loadings += 1

    def prop_part(self, bearing_deg: float, tilt_deg: float) -> None:
        """Raises the part's edge on that side of the table."""
        self.world.prop_deg = (bearing_deg, tilt_deg)

    def turn_part_over(self) -> None:
        self.world.side = 1 - self.world.side
        self.lift_part()

    def lift_part(self) -> None:
        """For long enough that the sensor notices."""
        self.world.lifted = True

    def remove_part(self) -> None:
        self.world.part = None

    def press(self, button: Button) -> None:
        self.hold(button)
        self.release(button)

    def hold(self, button: Button) -> None:
        self.panel.hold(button)

    def release(self, button: Button) -> None:
        self.panel.release(button)

    def set_door(self, closed: bool) -> None:
        self.world.door_closed = closed
        self.world.changed()

    def set_estop(self, pressed: bool) -> None:
        self.world.estop_pressed = pressed
        self.world.changed()

    def scan(self, code: str) -> None:
        self.scanner.scan(code)

    def inject(self, fault: Fault | str) -> None:
        self.world.faults.add(Fault(fault))
        self.world.changed()

    def clear(self, fault: Fault | str) -> None:
        self.world.faults.discard(Fault(fault))
        self.world.changed()

    def _observe(self, exposure_us: float) -> Exposure:
        return Exposure(
            now_s(),
            self.arm.true_joints_deg,
            self.turntable.true_angle_deg,
            self.display.visible,
            self.lamps,
            exposure_us,
            self.moving,
        )
