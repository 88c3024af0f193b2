from tests.support.networks import aravis_network, loopback_only, x_network

__all__ = ["aravis_network", "loopback_only", "x_network"]
