"""What every object that we write carries: encryption, ACL, storage class and tags."""

import base64
import binascii
import json
import re
from typing import Any
from urllib.parse import quote, urlencode

from dv_spark.errors import ConfigError
from dv_spark.storage.aws.values import Keys, below, pairs

_ON_THE_SERVER = {"AES256": "AES256", "SSE-KMS": "aws:kms", "DSSE-KMS": "aws:kms:dsse"}


def object_parameters(keys: Keys) -> dict[str, Any]:
    """By botocore's names. s3fs gives each request those that it takes."""
    # Hadoop spells an ACL BucketOwnerRead, and S3 and Iceberg bucket-owner-read.
    acl = re.sub(r"(?<=[a-z])(?=[A-Z])", "-", keys.get("acl.default", ""))
    parameters = {
        "ACL": acl.lower(),
        "StorageClass": keys.get("create.storage.class", "").upper(),
        "Tagging": urlencode(below(keys, "object.tags."), quote_via=quote),
        **_encryption(keys),
    }
    return {name: value for name, value in parameters.items() if value}


def _encryption(keys: Keys) -> dict[str, Any]:
    algorithm, key = keys.get("encryption.algorithm", "").upper(), keys.get("encryption.key")
    if not algorithm:
        return {}
    if algorithm == "SSE-C":
        return {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": _customer_key(key or "")}
    if algorithm.startswith("CSE"):
        raise ConfigError(
            f"fs.s3a.encryption.algorithm is {algorithm}, and client-side encryption works only in "
            "the JVM. Read this table with its native connector."
        )
    if algorithm not in _ON_THE_SERVER:
        raise ConfigError(
            "fs.s3a.encryption.algorithm is no algorithm that dv_spark knows. "
            f"Set it to one of: {', '.join(_ON_THE_SERVER)}, SSE-C."
        )
    if algorithm == "AES256":
        if key:
            raise ConfigError("AES256 takes no fs.s3a.encryption.key. Remove it, or use SSE-KMS.")
        return {"ServerSideEncryption": "AES256"}
    context = pairs(keys, "encryption.context")
    return {
        "ServerSideEncryption": _ON_THE_SERVER[algorithm],
        "SSEKMSKeyId": key,
        "SSEKMSEncryptionContext": context
        and base64.b64encode(json.dumps(context).encode()).decode(),
    }


def _customer_key(encoded: str) -> bytes:
    try:
        key = base64.b64decode(encoded, validate=True)
    except binascii.Error:
        key = b""
    if len(key) != 32:
        raise ConfigError(
            "SSE-C needs fs.s3a.encryption.key, or a catalog's s3.sse.key. "
            "Set it to 32 bytes in base64."
        )
    return key
