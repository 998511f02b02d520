"""Mends py4j's calls from the JVM to Python, which lack a password and leave sockets open."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from py4j.clientserver import JavaClient
from py4j.java_gateway import JavaObject as Proxy
from py4j.java_gateway import JVMView
from pyspark.java_gateway import ensure_callback_server_started

from dv_spark.spark.compat.jvm import JavaObject, accessible_field

_LOOPBACK = "127.0.0.1"

_lock = threading.Lock()
_this_thread = threading.local()
# Each of the JVM's threads that has connected to Python, with its end of the connection.
_callers: dict[JavaClient, list[tuple[JavaObject, JavaObject]]] = defaultdict(list)


def start_callback_server(gateway: JavaObject) -> None:
    """A server that pyspark has started already, as for `foreachBatch`, gets the token too."""
    token = gateway.gateway_parameters.auth_token
    gateway.callback_server_parameters.address = _LOOPBACK
    gateway.callback_server_parameters.auth_token = token
    ensure_callback_server_started(gateway)
    # The JVM's client has been copied to learn the port, and the copy has lost the token.
    client = _callback_client(gateway._gateway_client)
    accessible_field(client, "authToken").set(client, token)


@contextmanager
def answering(argument: JavaObject) -> Iterator[None]:
    """Around the handling of one call from the JVM, of which this is an argument."""
    client = argument._gateway_client
    if not isinstance(client, JavaClient):  # Threads are not pinned, and share their sockets.
        yield
        return
    connection = client.get_thread_connection()
    try:
        if not connection.initiated_from_client and not hasattr(_this_thread, "is_known"):
            _this_thread.is_known = True
            _replace_ended_callers(client)
        yield
    finally:
        # A call back into the JVM lists the connection as idle, and so will the call that is
        # waiting for this answer. When the thread ends, py4j removes only one of the two.
        with suppress(ValueError):
            client.deque.remove(connection)


def _replace_ended_callers(client: JavaClient) -> None:
    """py4j keeps the connection of a JVM thread for ever, and Spark's pools renew their threads."""
    callbacks = _callback_client(client)
    caller = JVMView(client, "default", "rj").java.lang.Thread.currentThread()
    with _lock:
        alive = [(caller, callbacks.getPerThreadConnection())]
        for thread, connection in _callers[client]:
            if thread.isAlive():
                alive.append((thread, connection))
            else:
                connection.shutdown()
                callbacks.connectionStopped(connection)
        _callers[client] = alive


def _callback_client(client: JavaClient) -> JavaObject:
    return Proxy("GATEWAY_SERVER", client).getCallbackClient()
