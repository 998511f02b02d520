"""An S3 server on loopback: MinIO where it is installed, and otherwise moto."""

import base64
import os
import shutil
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import botocore.session
from botocore.exceptions import ClientError

from tests.support.environment import free_port, wait_for_port

KEY, SECRET = "test-access-key", "test-secret-0123456789"
KMS_KEY = "test-kms-key"


def find_minio():
    return shutil.which("minio")


@contextmanager
def s3_server(folder):
    port = free_port()
    env = {**os.environ, "MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "MINIO_API_REQUESTS_MAX": "1000"}
    # The server shares the cores with its clients, so it is spared what work it can be.
    env |= {"MINIO_API_ODIRECT": "off", "_MINIO_SCANNER": "off", "GOGC": "400"}
    env["MINIO_KMS_SECRET_KEY"] = f"{KMS_KEY}:{base64.b64encode(bytes(32)).decode()}"
    if minio := find_minio():
        command = [minio, "server", "--quiet", "--address", f"127.0.0.1:{port}", str(folder)]
        command += ["--certs-dir", f"{folder}-certs"]
    else:
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    process = subprocess.Popen(
        command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
    )
    try:
        wait_for_port(port, process)
        yield S3Server(port, process.pid)
    finally:
        process.kill()
        process.wait()


class S3Server:
    def __init__(self, port, pid):
        self.port, self.pid = port, pid
        self.client = botocore.session.Session().create_client(
            "s3",
            region_name="us-east-1",
            endpoint_url=f"http://127.0.0.1:{port}",
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
        )
        for _ in range(100):
            try:
                self.client.list_buckets()
                return
            except ClientError:
                time.sleep(0.1)

    def new_bucket(self):
        bucket = f"bucket-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=bucket)
        return bucket

    def upload(self, folder, bucket=None, prefix="table"):
        """Copies a folder into a bucket, a new one by default, and returns its URL."""
        bucket = bucket or self.new_bucket()

        def put(path):
            key = f"{prefix}/{path.relative_to(folder).as_posix()}"
            self.client.put_object(Bucket=bucket, Key=key, Body=path.read_bytes())

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(put, (path for path in Path(folder).rglob("*") if path.is_file())))
        return f"s3://{bucket}/{prefix}"


def storage_options(endpoint):
    return {"key": KEY, "secret": SECRET, "endpoint_url": endpoint}


def s3a_keys(endpoint, prefix="fs.s3a."):
    keys = {"access.key": KEY, "secret.key": SECRET, "endpoint": endpoint}
    return {prefix + key: value for key, value in {**keys, "path.style.access": "true"}.items()}
