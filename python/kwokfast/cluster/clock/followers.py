"""The supervisor's end of `followed_clock`: the pages of kwokfast's own processes."""

import contextlib
import ctypes
import math
import os
import socket
import struct

from kwokfast.followed_clock import ClockPage


class ClockFollower:
    """One process that has connected. It knows of the clock only once it has got its page."""

    def __init__(self, connection: socket.socket, pace: float) -> None:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self.pid: int = struct.unpack("iII", credentials)[0]
        self.connection, self._file = connection, os.memfd_create("kwokfast-clock")
        os.ftruncate(self._file, ctypes.sizeof(ClockPage))
        self.page = ClockPage.in_file(self._file)
        self.page.pace, self.page.date.due, self.page.steady.due = pace, math.inf, math.inf

    def send_page(self) -> None:
        with contextlib.suppress(OSError):
            socket.send_fds(self.connection, [b"."], [self._file])

    def ring(self) -> None:
        """Have it fire its due timers. One that has gone is noticed by its connection's end."""
        with contextlib.suppress(OSError):
            self.connection.send(b".")

    def close(self) -> None:
        self.connection.close()
        os.close(self._file)
