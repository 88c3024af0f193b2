"""What an emulated device is wired to besides its simulated one."""

from drivers.sim.cell import SimulatedCell
from drivers.sim.devices.world import World


def world_of(cell: SimulatedCell) -> World:
    """The safety circuit and the injected faults, which no driver interface exposes."""
    return cell._world
