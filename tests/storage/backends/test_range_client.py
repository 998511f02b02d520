"""The client against a scripted server on loopback."""

import asyncio
import datetime
import ssl
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from aiobotocore.httpsession import AIOHTTPSession
from botocore.awsrequest import AWSRequest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from dv_spark.storage.backends import range_client
from dv_spark.storage.backends.range_client import RangeClient, Server
from dv_spark.storage.backends.s3_ranges import _server_of

HEAD = b"HTTP/1.1 206 Partial Content\r\nContent-Range: bytes 2-5/9\r\nContent-Length: 4\r\n\r\n"
GOOD = HEAD + b"good"
HANG_UP = object()


@asynccontextmanager
async def serving(*answers, tls=None):
    """Each answer is the pieces to send. Gives the port, and each request's connection."""
    upcoming, asked_on = iter(answers), []

    async def serve(reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while await reader.readuntil(b"\r\n\r\n"):
                asked_on.append(writer)
                for piece in next(upcoming):
                    writer.close() if piece is HANG_UP else writer.write(piece)
                    await asyncio.sleep(0.001)

    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)
    try:
        yield server.sockets[0].getsockname()[1], asked_on
    finally:
        server.close()
        for writer in asked_on:
            writer.close()
        await asyncio.sleep(0.02)


def client_of(port, most=8, silence=10):
    return RangeClient(Server("127.0.0.1", port, None, most, 10, silence))


async def body_from(client):
    with suppress(ConnectionError):
        return (await client.get("/key", {"host": "test"}, 2, 6)).body


def test_answers_may_come_in_any_pieces_and_share_a_connection():
    short = HEAD.replace(b"2-5/9", b"2-3/4").replace(b": 4", b": 2") + b"ab"

    async def run():
        answers = [GOOD], [bytes([byte]) for byte in GOOD], [HEAD, b"go", b"od"], [short]
        async with serving(*answers) as (port, asked_on):
            client = client_of(port, most=1)
            bodies = await asyncio.gather(*(body_from(client) for _ in answers))
            return bodies, len(set(asked_on))

    assert asyncio.run(run()) == ([b"good"] * 3 + [b"ab"], 1)


@pytest.mark.parametrize(
    ("pieces", "body"),
    [
        ([GOOD.replace(b"206", b"200")], None),
        ([GOOD.replace(b"2-5", b"3-6")], None),
        ([GOOD.replace(b"2-5", b"2-6").replace(b": 4", b": 5") + b"!"], None),
        ([GOOD.replace(b": 4", b": 3")], None),
        ([GOOD.replace(b"Content-Length", b"Other")], None),
        ([GOOD.replace(b"\r\n\r\n", b"\r\nContent-Length: 4\r\n\r\n")], None),
        ([GOOD.replace(b"\r\n\r\n", b"\r\nTransfer-Encoding: chunked\r\n\r\n")], None),
        ([b"HTTP/1.1 100 Continue\r\n\r\n", GOOD], None),
        ([b"nonsense\r\n\r\n"], None),
        ([b"x" * 70_000], None),
        ([HEAD, b"go", HANG_UP], None),
        ([GOOD + b"more"], None),
        ([GOOD, HEAD + b"late"], b"good"),
        ([GOOD, HANG_UP], b"good"),
        ([GOOD.replace(b"\r\n\r\n", b"\r\nConnection: Close\r\n\r\n")], b"good"),
        ([GOOD.replace(b"1.1", b"1.0")], b"good"),
    ],
)
def test_a_connection_is_not_used_again_after_anything_unusual(pieces, body):
    async def run():
        async with serving(pieces, [HEAD + b"next"]) as (port, asked_on):
            client = client_of(port)
            first = await body_from(client)
            await asyncio.sleep(0.03)
            return first, await body_from(client), len(set(asked_on))

    assert asyncio.run(run()) == (body, b"next", 2)


@pytest.mark.parametrize("is_cancelled", [True, False])
def test_an_unfinished_answer_never_reaches_the_next_request(monkeypatch, is_cancelled):
    monkeypatch.setattr(range_client, "_WATCH_SECONDS", 0.01)

    async def run():
        async with serving([HEAD, b"go"], [HEAD + b"next"]) as (port, asked_on):
            client = client_of(port, most=1, silence=10 if is_cancelled else 0.5)
            first = asyncio.create_task(body_from(client))
            while not asked_on:
                await asyncio.sleep(0.01)
            if is_cancelled:
                first.cancel()
            return await body_from(client), len(set(asked_on))

    assert asyncio.run(run()) == (b"next", 2)


@pytest.fixture
def certificate(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.timezone.utc)
    name, day = x509.Name.from_rfc4514_string("CN=localhost"), datetime.timedelta(1)
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    (tmp_path / "server.pem").write_bytes(signed.public_bytes(pem) + private)
    return str(tmp_path / "server.pem")


def test_tls_trusts_what_botocore_trusts_and_checks_the_name(certificate):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)

    async def run():
        async with (
            serving([GOOD], [GOOD], tls=tls) as (port, _),
            AIOHTTPSession(verify=certificate, timeout=10) as session,
        ):
            request = AWSRequest("GET", f"https://localhost:{port}/key").prepare()
            await (await session.send(request)).content
            botocore = SimpleNamespace(_endpoint=SimpleNamespace(http_session=session))
            named, unnamed = (
                RangeClient(_server_of(urlsplit(f"https://{host}:{port}"), botocore))
                for host in ("localhost", "127.0.0.1")
            )
            with pytest.raises(ssl.SSLCertVerificationError):
                await body_from(unnamed)
            return await body_from(named)

    assert asyncio.run(run()) == b"good"
