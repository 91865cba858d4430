"""The kernel keeps what a muffled socket receives, and wakes nobody for it."""

import select
import socket
import sys
from types import SimpleNamespace

import pytest

from kwokfast.kube.rounds import Muffler
from tests.support.waiting import eventually


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has rounds")
def test_a_muffled_socket_is_not_readable_until_it_is_released():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as ours,
        listener.accept()[0] as theirs,
    ):
        muffler = Muffler(SimpleNamespace(get_extra_info=lambda _: ours))
        muffler.set(is_on=True)
        assert muffler.unread == 0
        theirs.sendall(b"news")
        eventually(lambda: muffler.unread == 4)
        assert select.select([ours], [], [], 0)[0] == []
        muffler.set(is_on=False)
        assert select.select([ours], [], [], 0)[0] == [ours]
        muffler.close()
        assert ours.recv(9) == b"news"
