"""Ports and host names, for a server of ours."""

import ipaddress
import re
import socket

from puelvis.core.errors import as_input_error


def listen(host: str, port: int) -> socket.socket:
    problem = f"Cannot listen on {host}:{port}"
    with as_input_error((OSError, OverflowError), problem, "Choose another --port."):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    # Connections inherit this. Without it, each answer on a kept one waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def host_name(host: str) -> str:
    """Return the name or address in a header such as Host: lower case, and without a port."""
    name = host.strip().lower()
    if not is_address(name):
        name = re.sub(r":\d*$", "", name)
    return name.strip("[]").removesuffix(".")


def is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def is_loopback(name: str) -> bool:
    """No name is looked up, since its owner could point it here now and elsewhere later."""
    if is_address(name):
        return ipaddress.ip_address(name).is_loopback
    return name.rpartition(".")[2] == "localhost"
