import socket
import sys

import pytest

from kwokfast.cluster.runtime.ports import free_ports, reserved_port


@pytest.mark.skipif(sys.platform != "linux", reason="other systems choose ports in their own way")
def test_a_reserved_port_is_given_to_no_other_cluster_and_can_be_served():
    reserved = {reserved_port() for _ in range(50)}
    assert len(reserved) == 50
    # Without the reservation, about 30 of these would be the same.
    assert not reserved & {free_ports(["other"], {})["other"] for _ in range(5000)}
    for port in reserved:
        socket.create_server(("127.0.0.1", port)).close()
