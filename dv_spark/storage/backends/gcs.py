"""Google Cloud Storage, through gcsfs. A create is a write with `ifGenerationMatch=0`."""

from contextlib import suppress
from typing import Any

import fsspec
from dateutil.parser import isoparse

from dv_spark.storage import paths
from dv_spark.storage.backends.any_fsspec import (
    FsspecBackend,
    StartRead,
    in_background,
    modified_ms,
    options_of_kind,
)
from dv_spark.storage.backends.contract import AtomicCreate, Listed
from dv_spark.storage.backends.extras import require_extra
from dv_spark.storage.backends.loop_submitter import Submitter
from dv_spark.storage.gcs_settings import gcs_settings

_PAST_THE_END = 416


class GcsBackend(FsspecBackend):
    atomic_create = AtomicCreate.UP_TO_THE_SERVER

    def new_filesystem(self, uncached: dict[str, Any]) -> fsspec.AbstractFileSystem:
        require_extra("gcs", "gcsfs", self.protocol)
        from dv_spark.storage.backends.gcs_filesystem import GcsFilesystem

        given = self.settings
        options = options_of_kind(given, self.protocol)
        found = gcs_settings(self.authority, options, given.hadoop_keys(), given.from_catalog)
        return GcsFilesystem(found, **found.arguments | uncached)

    def reader(self, filesystem: fsspec.AbstractFileSystem) -> StartRead:
        async def read(path: str, start: int | None, end: int | None) -> Any:
            try:
                # With more than one, gcsfs asks for a file's size first.
                return await filesystem._cat_file(path, start=start, end=end, concurrency=1)
            except Exception as error:
                if start is not None and getattr(error, "code", None) == _PAST_THE_END:
                    return b""
                raise

        return in_background(Submitter(filesystem.loop).submit, read)

    def size(self, path: str) -> int:
        """gcsfs would also list the name, in case it is a folder."""
        name = paths.split(path)[1][1:]
        found = self.filesystem.call("GET", "b/{}/o/{}", self.authority, name, json_out=True)
        return int(found.get("size", 0))

    def list(self, folder: str, after: str = "") -> list[Listed]:
        """gcsfs cannot begin a listing at a name."""
        prefix = f"{paths.split(folder)[1]}/".removeprefix("/")
        request = {"prefix": prefix, "delimiter": "/", "json_out": True}
        request |= {"startOffset": prefix + after} if after else {}
        found: list[Listed] = []
        with suppress(FileNotFoundError):  # No such bucket.
            while True:
                page = self.filesystem.call("GET", "b/{}/o", self.authority, **request)
                found += (_listed(each, prefix) for each in page.get("items", ()))
                if not page.get("nextPageToken"):
                    break
                request["pageToken"] = page["nextPageToken"]
        return [listed for listed in found if listed.name > after]


def _listed(item: dict[str, str], prefix: str) -> Listed:
    modified = modified_ms({"mtime": isoparse(item["updated"])})
    return Listed(item["name"][len(prefix) :], int(item.get("size", 0)), modified)
