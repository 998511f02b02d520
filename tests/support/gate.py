"""What a company puts before its REST catalog and its S3: OAuth, and access that runs out.

Time is counted in requests to S3. Every so many, all tokens and credentials expire at once.
"""

import json
import secrets
import threading
from contextlib import contextmanager
from urllib.parse import parse_qsl

import botocore.session
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.support.proxy import Proxy
from tests.support.rest_catalog import s3_properties
from tests.support.s3 import KEY, SECRET

CLIENT_SECRET = "the-clients-secret"
_EXPIRED = b"<Error><Code>ExpiredToken</Code><Message>The token has expired.</Message></Error>"


@contextmanager
def gate_before(s3, catalog_url=None):
    """Without a catalog behind it, it serves the one table that it is told of."""
    port = int(catalog_url.rpartition(":")[2]) if catalog_url else None
    with Proxy(s3.port) as store, Proxy(port) as catalog:
        try:
            yield Gate(s3, store, catalog)
        finally:
            store.shutdown()
            catalog.shutdown()


class Gate:
    def __init__(self, s3, store, catalog):
        self.store, self.catalog, self._lock = store, catalog, threading.Lock()
        store.intercept, catalog.intercept = self._to_store, self._to_catalog
        self.sts = botocore.session.Session().create_client(
            "sts",
            region_name="us-east-1",
            endpoint_url=f"http://127.0.0.1:{s3.port}",
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
        )
        self.lifetime, self.ends_ms = float("inf"), 4_000_000_000_000
        self.signs = False
        self.table, self.config, self.overrides = None, {}, {}
        self.prefixes = {"s3": None}  # Each with the only resource that its credentials may reach.
        self.before_catalog = lambda request, handler: False
        self.expiries = self.refusals = self._served = 0
        self.valid, self.issued, self.grants = set(), [], []

    @property
    def settings(self):
        login = {"credential": f"job:{CLIENT_SECRET}"}
        login["oauth2-server-uri"] = f"{self.catalog.url}/v1/oauth/tokens"
        return {"type": "rest", "uri": self.catalog.url, **login, **s3_properties(self.store.url)}

    def new_token(self):
        return self._issue(secrets.token_hex(12))

    def expire(self):
        self.valid.clear()
        self.expiries += 1

    def _issue(self, secret):
        self.issued.append(secret)
        self.valid.add(secret)
        return secret

    def _to_store(self, request, handler):
        with self._lock:
            is_valid = self.signs or handler.headers.get("X-Amz-Security-Token") in self.valid
            self.refusals += not is_valid
            self._served += is_valid
            if is_valid and self._served % self.lifetime == 0:
                self.expire()
        if not is_valid:
            handler.respond(400, [], b"" if request.method == "HEAD" else _EXPIRED)
        return not is_valid

    def _to_catalog(self, request, handler):
        if not self.before_catalog(request, handler):
            status, answer = self._answer(request.method, request.path.partition("?")[0], handler)
            headers = [("Content-Type", "application/json"), ("Cache-Control", "private")]
            handler.respond(status, headers, b"" if answer is None else json.dumps(answer).encode())
        return True

    def _answer(self, method, path, handler):
        is_known = handler.headers.get("Authorization", "").removeprefix("Bearer ") in self.valid
        if path.endswith("/oauth/tokens"):
            form = dict(parse_qsl(handler.body.decode()))
            self.grants.append(form["grant_type"].rpartition(":")[2])
            if (
                form.get("client_secret") == CLIENT_SECRET
                or form.get("subject_token") in self.valid
            ):
                token = {"access_token": self.new_token(), "token_type": "bearer"}
                return 200, {**token, "expires_in": 3600}
            return 401, {"error": "invalid_client", "error_description": handler.body.decode()}
        if not is_known:
            said = f"{handler.headers.get('Authorization')} has expired"
            return 401, {"error": {"message": said, "type": "NotAuthorizedException", "code": 401}}
        if path.endswith("/config"):
            return 200, {"defaults": {}, "overrides": self.overrides}
        if path.endswith("/credentials"):
            return 200, {"storage-credentials": self._credentials()}
        if path.endswith("/sign"):
            return 200, _signed(json.loads(handler.body))
        status, answer = 200, self.table
        if self.catalog.upstream_port:
            del handler.headers["Accept-Encoding"]
            status, _, body = handler.forward()
            answer = json.loads(body) if body else None
        if answer and "metadata" in answer and (method == "GET" or path.endswith("/tables")):
            answer = {**answer, "config": dict(self.config)}
            if self.signs:
                answer["config"]["s3.remote-signing-enabled"] = "true"
            else:
                answer["storage-credentials"] = self._credentials()
        return status, answer

    def _credentials(self):
        return [{"prefix": p, "config": self._keys(only)} for p, only in self.prefixes.items()]

    def _keys(self, resource):
        rule = {
            "Effect": "Allow",
            "Action": ["s3:*"],
            "Resource": [f"arn:aws:s3:::{resource or '*'}"],
        }
        keys = self.sts.assume_role(
            RoleArn="arn:aws:iam::000000000000:role/table",
            RoleSessionName="gate",
            Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]}),
        )["Credentials"]
        self.issued.append(keys["SecretAccessKey"])
        return {
            "s3.access-key-id": keys["AccessKeyId"],
            "s3.secret-access-key": keys["SecretAccessKey"],
            "s3.session-token": self._issue(keys["SessionToken"]),
            "s3.session-token-expires-at-ms": str(self.ends_ms),
        }


def _signed(asked):
    """As Iceberg's own signer, it leaves the body and the range unsigned."""
    unsigned = ("range", "user-agent", "expect", "content-length")
    headers = {k: ", ".join(v) for k, v in asked["headers"].items() if k.lower() not in unsigned}
    request = AWSRequest(asked["method"], asked["uri"], headers)
    signer = S3SigV4Auth(Credentials(KEY, SECRET), "s3", asked["region"])
    signer.payload = lambda request: "UNSIGNED-PAYLOAD"
    signer.add_auth(request)
    return {"uri": asked["uri"], "headers": {k: [v] for k, v in request.headers.items()}}
