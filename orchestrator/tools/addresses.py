"""Matches hosts against domain lists, and detects private IP addresses, for the web toolsets."""

from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Older releases of Python call parts of the first global. The second is Azure's address for its own services.
_SPECIAL = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


def covers(pattern: str, host: str) -> bool:
    """A pattern is a domain with its subdomains, only subdomains (after `.` or `*.`), or an IP range."""
    pattern, host = (text.strip().lower().rstrip(".").strip("[]") for text in (pattern, host))
    with suppress(ValueError):
        network = ip_network(pattern, strict=False)
        try:
            address = ip_address(host)
        except ValueError:
            return False
        return address in network or (getattr(address, "ipv4_mapped", None) or address) in network
    below_only, name = pattern.startswith((".", "*.")), pattern.lstrip("*.").encode("idna").decode()
    return host.endswith(f".{name}") or (host == name and not below_only)


def first_private(addresses: Iterable[str]) -> str | None:
    return next((address for address in addresses if not _is_public(ip_address(address))), None)


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv4Address):
        return address.is_global and not address.is_multicast and not any(address in n for n in _SPECIAL)
    if address in _NAT64:
        return _is_public(IPv4Address(address.packed[-4:]))
    if carried := address.ipv4_mapped or address.sixtofour:
        return _is_public(carried)
    return address in _GLOBAL_UNICAST and address.is_global
