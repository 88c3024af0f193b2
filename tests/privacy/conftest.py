from tests.cell.simulation.emulation.served import bundle, serve
from tests.drivers.conftest import aravis_network, loopback_only, x_network

__all__ = ["aravis_network", "bundle", "loopback_only", "serve", "x_network"]
