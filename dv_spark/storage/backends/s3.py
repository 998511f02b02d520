"""S3 and its likes, through s3fs. A create is atomic where the server honours If-None-Match."""

from contextlib import suppress
from typing import Any

import fsspec

from dv_spark.storage import paths
from dv_spark.storage.backends.any_fsspec import (
    FsspecBackend,
    StartRead,
    in_background,
    modified_ms,
)
from dv_spark.storage.backends.contract import AtomicCreate, Listed
from dv_spark.storage.backends.loop_submitter import Submitter
from dv_spark.storage.backends.s3_setup import require_can_write, setup_for
from dv_spark.storage.settings import Signer

# An answer without a body has its status for a code.
_PAST_THE_END = ("InvalidRange", "416")
_EXPIRED = ("400", "ExpiredToken", "InvalidToken", "InvalidTokenId", "TokenRefreshRequired")
_TIMEOUTS = {"connect_timeout": 5, "read_timeout": 15}  # As in s3fs.


class S3Backend(FsspecBackend):
    atomic_create = AtomicCreate.UP_TO_THE_SERVER
    _signer: Signer | None = None

    def arguments(self) -> dict[str, Any]:
        from aiobotocore.config import AioConfig

        from dv_spark.storage.backends.s3_stalls import with_upload_limit

        setup = setup_for(self.authority, self.settings)
        arguments = setup.arguments
        config = arguments["config_kwargs"]
        idle = sum(config.setdefault(name, seconds) or 0 for name, seconds in _TIMEOUTS.items())
        if setup.identity:
            from dv_spark.storage.aws.sessions import async_session

            for_sts = AioConfig(**{k: config[k] for k in (*_TIMEOUTS, "proxies") if k in config})
            arguments["session"] = async_session(setup.identity, for_sts)
        if setup.is_signed_by_catalog and _has_trailing_checksums():
            config["request_checksum_calculation"] = "when_required"  # Those need botocore to sign.
        if config["read_timeout"]:
            config.setdefault("http_session_cls", with_upload_limit(idle, setup.upload_seconds))
        self._signer = self.settings.signer if setup.is_signed_by_catalog else None
        return arguments

    def reader(self, filesystem: fsspec.AbstractFileSystem) -> StartRead:
        from dv_spark.storage.backends.s3_ranges import S3Reads

        # One part of an upload at a time is held in memory.
        filesystem.max_concurrency = 1
        _prepare_clients(filesystem, self._signer)
        reads = S3Reads(filesystem, self.authority)
        return in_background(Submitter(filesystem.loop).submit, reads.read)

    def upload(self, local_file: str, path: str) -> None:
        require_can_write(self.authority, self.settings)
        super().upload(local_file, path)

    def create(self, path: str, data: bytes) -> None:
        require_can_write(self.authority, self.settings)
        super().create(path, data)

    def list(self, folder: str, after: str = "") -> list[Listed]:
        """s3fs cannot begin a listing at a name."""
        prefix = f"{paths.split(folder)[1]}/".removeprefix("/")
        request = {"Bucket": self.authority, "Prefix": prefix, "Delimiter": "/"}
        request |= self.filesystem.req_kw | ({"StartAfter": prefix + after} if after else {})
        found: list[Listed] = []
        with suppress(FileNotFoundError):  # No such bucket.
            while True:
                page = self.filesystem.call_s3("list_objects_v2", **request)
                found += (
                    Listed(each["Key"][len(prefix) :], each["Size"], modified_ms(each))
                    for each in page.get("Contents", ())
                )
                if not page.get("IsTruncated"):
                    break
                request["ContinuationToken"] = page["NextContinuationToken"]
        return [listed for listed in found if listed.name > after]

    def is_past_the_end(self, error: OSError) -> bool:
        return _code_of(error) in _PAST_THE_END

    def is_denied(self, error: Exception) -> bool:
        return super().is_denied(error) or _code_of(error) in _EXPIRED

    def is_about_credentials(self, error: Exception) -> bool:
        from botocore import exceptions

        return isinstance(
            error,
            exceptions.NoCredentialsError
            | exceptions.PartialCredentialsError
            | exceptions.CredentialRetrievalError
            | exceptions.UnknownCredentialError,
        )


def _code_of(error: Exception) -> str | None:
    from botocore.exceptions import ClientError

    answer = error.__cause__
    return answer.response["Error"].get("Code") if isinstance(answer, ClientError) else None


def _has_trailing_checksums() -> bool:
    from botocore.config import Config

    return "request_checksum_calculation" in Config.OPTION_DEFAULTS


def _prepare_clients(filesystem: fsspec.AbstractFileSystem, signer: Signer | None) -> None:
    """s3fs makes its clients late, and anew when it likes. Every request asks `get_s3` for one."""
    from dv_spark.storage.backends.s3_signing import signing_by
    from dv_spark.storage.backends.s3_stalls import give_up_on_timeouts

    plain = filesystem.get_s3

    async def get_s3(bucket: str | None = None) -> Any:
        client = await plain(bucket)
        register = client.meta.events.register  # It passes over an id that it knows.
        register("after-call-error.s3", give_up_on_timeouts, "dv-spark-stalls")
        if signer:
            register("before-send.s3", signing_by(signer, client.meta.region_name), "dv-spark-sign")
        return client

    filesystem.get_s3 = get_s3
