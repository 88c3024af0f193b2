"""Every address that a program and its children turn to, as the kernel sees it."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from ipaddress import ip_address

from tests.support.peers import require_peer

_CALLS = "connect,sendto,sendmsg,sendmmsg,bind,getsockname"
_CALL = re.compile(r"\d+ +(?:<\.\.\. )?(\w+)")
_ADDRESS = re.compile(r'_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"')
_RESOLVER = "/run/systemd/resolve/"


def tracer(enter, trace):
    """The words that run a command in the namespace of `enter`, and trace it to that file."""
    require_peer(shutil.which("strace"), "strace")
    # With no address but 127.0.0.1, the C library takes the PC for offline and skips some look-ups.
    subprocess.run([*enter, "ip", "address", "replace", "127.0.0.2/8", "dev", "lo"], check=True)
    options = ["-f", "-D", "-qq", "--seccomp-bpf", f"--trace={_CALLS}", "--signal=none"]
    return [*enter, "strace", *options, "-o", str(trace)]


def users_environment():
    """Without the switches that would hide it if the product failed to set them."""
    hiding = ("TELEMETRY", "OFFLINE", "DO_NOT_TRACK", "_PROXY")
    return {key: v for key, v in os.environ.items() if not any(w in key.upper() for w in hiding)}


@dataclass(frozen=True)
class Traffic:
    """Each is a set of (host, port)."""

    dialled: set
    """Less the ports of its own processes. A look-up of a name shows as port 53."""
    bound: set

    @classmethod
    def read(cls, trace):
        found = {call: set() for call in _CALLS.split(",")}
        for line in trace.read_text(errors="replace").splitlines():
            addresses = found[_CALL.match(line)[1]]
            addresses |= {(host, int(port)) for port, host in _ADDRESS.findall(line)}
            if _RESOLVER in line:
                addresses.add((_RESOLVER, 53))
        bound = found.pop("bind")
        own = {each for each in bound | found.pop("getsockname") if ip_address(each[0]).is_loopback}
        return cls(set().union(*found.values()) - own, bound)
