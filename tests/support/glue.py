"""Glue on loopback: moto, behind a proxy that adds the check of VersionId, which moto lacks."""

import json
import threading
from contextlib import contextmanager

import botocore.session
from moto.server import ThreadedMotoServer

from tests.support.environment import free_port
from tests.support.proxy import Proxy
from tests.support.s3 import KEY, SECRET

REGION = "us-east-1"


@contextmanager
def glue_server():
    moto = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    moto.start()
    try:
        with Proxy(port) as proxy:
            try:
                yield GlueServer(port, proxy)
            finally:
                proxy.shutdown()
    finally:
        moto.stop()


def glue_error(code, status=400):
    return status, [], json.dumps({"__type": code, "Message": "from the test's Glue"}).encode()


class GlueServer:
    """`on_update(request, apply)` gives the answer to an UpdateTable, or None to hang up."""

    def __init__(self, moto_port, proxy):
        self.url, self._one_at_a_time = proxy.url, threading.Lock()
        self.client = botocore.session.Session().create_client(
            "glue",
            region_name=REGION,
            endpoint_url=f"http://127.0.0.1:{moto_port}",
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
        )
        self.reset()
        proxy.intercept = self._intercept

    def reset(self):
        self.on_update = lambda request, apply: apply()

    @property
    def settings(self):
        """For pyiceberg. Iceberg's Java library takes the keys from system properties."""
        login = {"glue.access-key-id": KEY, "glue.secret-access-key": SECRET}
        return {"type": "glue", "glue.endpoint": self.url, "client.region": REGION, **login}

    def entry(self, database, name):
        return self.client.get_table(DatabaseName=database, Name=name)["Table"]

    def _intercept(self, _, handler):
        if handler.headers.get("X-Amz-Target") != "AWSGlue.UpdateTable":
            return False
        request = json.loads(handler.body)

        def apply():
            with self._one_at_a_time:
                now = self.entry(request["DatabaseName"], request["TableInput"]["Name"])
                if request.get("VersionId", now["VersionId"]) != now["VersionId"]:
                    return glue_error("ConcurrentModificationException")
                return handler.forward()

        answer = self.on_update(request, apply)
        handler.respond(*answer) if answer else handler.hang_up()
        return True
