"""Rejects private addresses, except for those in an allowlist."""

import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from switches import is_enabled

ALLOWLIST = ip_network("127.0.0.0/8" if is_enabled("allows-loopback") else "127.0.0.1/32")


class BlockedAddressError(Exception):
    pass


def resolve_host(host: str | None) -> list[IPv4Address | IPv6Address]:
    if is_enabled("guard-skips-resolution"):
        try:
            return [ip_address(host)]
        except ValueError:
            return []
    return [ip_address(address[0]) for *_, address in socket.getaddrinfo(host, None)]


def validate_host(host: str | None) -> None:
    """Raises BlockedAddressError if `host` resolves to a private address."""
    if is_enabled("no-address-guard"):
        return
    for address in resolve_host(host):
        if isinstance(address, IPv6Address):
            if is_enabled("guard-skips-ipv6"):
                continue
            address = address.ipv4_mapped or address
        if not address.is_global and address not in ALLOWLIST:
            raise BlockedAddressError(f"{address} is a private address")
