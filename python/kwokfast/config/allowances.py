"""The values of the flags that let the kubelet's port reach this host."""

import ipaddress
import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from kwokfast.config.values import Network

ANY = "*"


class Destination(NamedTuple):
    """A name stands only for itself, and never for the addresses that it has."""

    host: str | Network
    first_port: int
    last_port: int

    def covers(self, host: str, port: int) -> bool:
        if not self.first_port <= port <= self.last_port:
            return False
        if isinstance(self.host, str):
            return host.lower() == self.host
        try:
            return ipaddress.ip_address(host) in self.host
        except ValueError:
            return False


def destination(text: str) -> Destination:
    match = re.fullmatch(r"\[?([-A-Za-z0-9.:/]+?)\]?:(?:\*|([0-9]{1,5})(?:-([0-9]{1,5}))?)", text)
    first, last = (int(match[2] or 1), int(match[3] or match[2] or 65535)) if match else (0, 0)
    if not match or not 0 < first <= last <= 65535:
        raise ValueError(f"{text!r} is not one like 127.0.0.1:8080, db:* or 10.0.0.0/8:80-89")
    if re.search(r"[:/]|\A[0-9.]+\Z", match[1]):
        return Destination(ipaddress.ip_network(match[1], strict=False), first, last)
    return Destination(match[1].lower(), first, last)


def program(text: str) -> str:
    """Return its absolute path. Links are kept, as one file can be many programs by its name."""
    if text == ANY:
        return text
    if not (found := shutil.which(text)):
        raise ValueError(f"{text!r} is not a program on PATH")
    return os.path.normpath(Path(found).absolute())


def directory(text: str) -> Path:
    if not (path := Path(text).expanduser()).is_dir():
        raise ValueError(f"{text!r} is not a directory")
    return path.resolve()
