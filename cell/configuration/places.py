"""Where each real device is: on the network, or on a serial port."""

from ipaddress import IPv4Address, IPv4Network

from cell.configuration.settings import Settings
from drivers.device import DeviceError

ROLES = ("camera", "arm", "turntable", "display", "panel", "scanner")
"""The sections of the settings that describe devices."""

# Reserved for documentation by RFC 5737.
_EXAMPLE_NETWORKS = [
    IPv4Network(network) for network in ("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24")
]


def serial_port_of(section: object) -> str | None:
    return getattr(getattr(section, "link", section), "serial_port", None)


def host_of(section: object) -> str | None:
    link = getattr(section, "link", section)
    host = getattr(link, "host", None) or getattr(link, "address", None)
    return str(host) if host else None


def serial_ports(settings: Settings) -> dict[str, str]:
    """By role."""
    return {role: port for role in ROLES if (port := serial_port_of(getattr(settings, role)))}


def refuse_example_address(role: str, section: object) -> None:
    """An address left over from the example settings is never dialled."""
    try:
        address = IPv4Address(host_of(section))
    except ValueError:
        return
    if any(address in network for network in _EXAMPLE_NETWORKS):
        problem = f"{address} is an example address, reserved for documentation"
        raise DeviceError(role, problem, f"Put the device's own address under `{role}`")
