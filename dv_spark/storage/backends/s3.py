"""S3 and its likes, through s3fs. A create is atomic where the server honours If-None-Match."""

from contextlib import suppress
from typing import Any

import fsspec

from dv_spark.storage import paths, s3_settings
from dv_spark.storage.backends.any_fsspec import (
    FsspecBackend,
    StartRead,
    in_background,
    modified_ms,
)
from dv_spark.storage.backends.contract import AtomicCreate, Listed
from dv_spark.storage.backends.loop_submitter import Submitter
from dv_spark.storage.catalog_s3_keys import to_s3a

# An answer without a body has its status for a code.
_PAST_THE_END = ("InvalidRange", "416")


class S3Backend(FsspecBackend):
    atomic_create = AtomicCreate.UP_TO_THE_SERVER

    def arguments(self) -> dict[str, Any]:
        given = self.settings
        arguments = s3_settings.s3fs_arguments(
            self.authority,
            super().arguments(),
            given.hadoop_keys(),
            given.environment,
            to_s3a(given.from_catalog),
        )
        if role := arguments.pop("assume_role", None):
            from dv_spark.storage.backends.assumed_role import role_session

            arguments["session"] = role_session(role)
        return arguments

    def reader(self, filesystem: fsspec.AbstractFileSystem) -> StartRead:
        from dv_spark.storage.backends.s3_ranges import S3Reads

        # Otherwise s3fs asks for a file's size before it reads the whole of it.
        filesystem.max_concurrency = 1
        reads = S3Reads(filesystem, self.authority)
        return in_background(Submitter(filesystem.loop).submit, reads.read)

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
        from botocore.exceptions import ClientError

        answer = error.__cause__
        return (
            isinstance(answer, ClientError)
            and answer.response["Error"].get("Code") in _PAST_THE_END
        )

    def is_about_credentials(self, error: Exception) -> bool:
        from botocore import exceptions

        return isinstance(
            error,
            exceptions.NoCredentialsError
            | exceptions.PartialCredentialsError
            | exceptions.CredentialRetrievalError
            | exceptions.UnknownCredentialError,
        )
