"""Mends py4j's calls from the JVM to Python, which lack a password and leave sockets open."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from py4j.clientserver import JavaClient
from py4j.java_gateway import JavaObject as Proxy
from pyspark.java_gateway import ensure_callback_server_started

from dv_spark.spark.compat.jvm import JavaObject, accessible_field

_LOOPBACK = "127.0.0.1"


def start_callback_server(gateway: JavaObject) -> None:
    """A server that pyspark has started already, as for `foreachBatch`, gets the token too."""
    token = gateway.gateway_parameters.auth_token
    gateway.callback_server_parameters.address = _LOOPBACK
    gateway.callback_server_parameters.auth_token = token
    ensure_callback_server_started(gateway)
    # The JVM's client has been copied to learn the port, and the copy has lost the token.
    client = Proxy("GATEWAY_SERVER", gateway._gateway_client).getCallbackClient()
    accessible_field(client, "authToken").set(client, token)
    gateway.jvm.dvspark.Callers.setClient(client)


@contextmanager
def answering(argument: JavaObject) -> Iterator[None]:
    """Around the handling of one call from the JVM, of which this is an argument."""
    client = argument._gateway_client
    if not isinstance(client, JavaClient):  # Threads are not pinned, and share their sockets.
        yield
        return
    connection = client.get_thread_connection()
    try:
        yield
    finally:
        # A call back into the JVM lists the connection as idle, and so will the call that is
        # waiting for this answer. When the thread ends, py4j removes only one of the two.
        with suppress(ValueError):
            client.deque.remove(connection)
