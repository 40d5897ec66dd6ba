"""A started server cannot be stopped, so each lives in a child with a network of its own."""

import fcntl
import os
import signal
import socket
import struct
import threading

import numpy as np
import pytest

import tfc
from tests.children import Child, has_namespaces
from tfc.capi import protos

child = Child(isolated=True)
SIOCGIFFLAGS = 0x8913
OPEN = {"listen_on_all_interfaces": True}


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(address.split(":")[1]))) == 0


def doubling():
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, name="x")
    return g, x, g.mul(x, 2.0, name="y")


@pytest.mark.skipif(not has_namespaces(), reason="this machine allows no network namespace")
@child
def test_these_tests_have_only_loopback():
    assert [name for _, name in socket.if_nameindex() if is_up(name)] == ["lo"]


def is_up(interface):
    with socket.socket() as handle:
        flags = fcntl.ioctl(handle, SIOCGIFFLAGS, struct.pack("16s24x", interface.encode()))
    return struct.unpack_from("H", flags, 16)[0] & 1


@pytest.mark.parametrize("consent", [False, None, 1, "yes"])
@child
def test_no_port_opens_without_consent(consent):
    address = free_address()
    with pytest.raises(ValueError, match="listen_on_all_interfaces=True"):
        tfc.Server({"worker": [address]}, listen_on_all_interfaces=consent)
    assert not is_listening(address)


@pytest.mark.parametrize(
    ("cluster", "job", "task", "message"),
    [
        ({}, None, None, "job must be"),
        ({"a": ["localhost:1"], "b": ["localhost:2"]}, None, None, r"\(a, b\)"),
        ({"a": ["localhost:1"]}, "b", 0, "got 'b'"),
        ({"a": ["localhost:1"]}, "a", 3, "got 3"),
        ({"a": ["localhost:1", "localhost:2"]}, "a", None, r"\(0, 1\)"),
        ({"a": "localhost:1"}, "a", 0, "a cluster is like"),
        ({"a": [1]}, "a", 0, "a cluster is like"),
        ({"a": []}, "a", 0, "at least one task"),
        ({"a b": ["localhost:1"]}, "a b", 0, "job's name"),
        ({"a": ["localhost"]}, "a", 0, "an address is like"),
        ({"a": ["localhost:70000"]}, "a", 0, "an address is like"),
    ],
)
@child
def test_a_bad_cluster_is_refused(cluster, job, task, message):
    with pytest.raises(tfc.InvalidArgumentError, match=message):
        tfc.Server(cluster, job, task, **OPEN)


@child
def test_a_bad_server_def_is_refused():
    with pytest.raises(tfc.InvalidArgumentError, match="not a serialized ServerDef"):
        tfc.Server(b"\xff\xff", **OPEN)
    proto = protos.ServerDef(protocol="pigeon")
    proto.cluster.job.add(name="a", tasks={0: free_address()})
    with pytest.raises(tfc.Error, match="pigeon"):
        tfc.Server(proto, **OPEN)


@child
def test_a_session_runs_on_a_server_which_outlives_its_handle():
    server = tfc.Server({"local": [free_address()]}, cpu_devices=2, **OPEN)
    assert isinstance(server, tfc.Pointer) and server.started
    target = server.target
    server.start()
    server.close()
    del server
    g, x, y = doubling()
    with tfc.Session(g, target=target) as session:
        assert session.run(y, {x: [1, 2]}).tolist() == [2, 4]
        assert session.placement(y, {x: 1})["y"] == "/job:local/replica:0/task:0/device:CPU:0"
        assert "y" in [op.name for op in session.profile(y, {x: 1}).ops]
    assert "/job:local/cpu:1" in tfc.list_devices(target=target)


@child
def test_a_server_def_gives_a_server_on_which_variables_outlive_sessions():
    proto = protos.ServerDef(job_name="ps", task_index=4)
    proto.cluster.job.add(name="ps", tasks={4: free_address()})
    server = tfc.Server(proto.SerializeToString(), **OPEN)
    g = tfc.Graph()
    v = g.variable(np.float32(7))
    with tfc.Session(g, target=server.target) as first:
        first.run(g.initializer())
    with tfc.Session(g, target=server.target) as second:
        assert second.run(v) == 7


@child
def test_a_server_holds_its_port_before_it_starts_and_after_it_is_closed():
    cluster = {"a": [free_address()]}
    server = tfc.Server(cluster, start=False, **OPEN)
    assert not server.started
    for _ in range(2):
        with pytest.raises(tfc.UnavailableError, match="port in use"):
            tfc.Server(cluster, **OPEN)
        server.close()


@child
def test_join_starts_a_server_and_ends_on_ctrl_c():
    server = tfc.Server({"a": [free_address()]}, start=False, **OPEN)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        server.join()
    assert "/job:a" in tfc.list_devices(target=server.target)


@pytest.mark.parametrize("absent", ["server", "worker"])
@child
def test_an_absent_task_is_an_error_in_every_call(absent):
    addresses = [free_address(), free_address()]
    if absent == "worker":
        tfc.Server({"a": addresses}, "a", 0, **OPEN)
    where = {"target": f"grpc://{addresses[0]}", "worker_timeout": 0.5}
    g, x, y = doubling()
    with tfc.Session(g, **where) as session:
        for call in session.list_devices, lambda: session.run(y, {x: 1}):
            with pytest.raises(tfc.UnavailableError, match=addresses[0]):
                call()
    with pytest.raises(ConnectionError, match=r"has not answered for 0\.5 s"):
        tfc.list_devices(**where)


def test_the_process_exits_cleanly_with_servers_and_abandoned_calls():
    assert child.stop() == 0
