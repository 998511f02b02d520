"""A client of WebHDFS. fsspec's has no timeouts, knows one name node, and hides a lost rename."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeVar
from urllib.parse import quote

import requests
from requests.adapters import HTTPAdapter

from dv_spark.storage.hdfs_settings import HdfsSettings

_CONNECTIONS = 32
_Result = TypeVar("_Result")


class _TryAgain(OSError):
    """The name node is on standby or busy."""


_ERRORS = {
    "AccessControlException": PermissionError,
    "AuthorizationException": PermissionError,
    "SecurityException": PermissionError,
    "FileAlreadyExistsException": FileExistsError,
    "FileNotFoundException": FileNotFoundError,
    "ObserverRetryOnActiveException": _TryAgain,
    "RetriableException": _TryAgain,
    "StandbyException": _TryAgain,
}
_PASSING = (
    *(_TryAgain, requests.ConnectionError, requests.Timeout),
    requests.exceptions.ChunkedEncodingError,
)


class WebHdfs:
    """Paths are absolute, and without a scheme."""

    def __init__(self, settings: HdfsSettings) -> None:
        self._settings, self._active = settings, 0
        self._session = requests.Session()
        # The JVM's client knows nothing of HTTP_PROXY and .netrc either.
        self._session.verify = (
            self._session.merge_environment_settings("", {}, None, None, None)["verify"] or True
        )
        self._session.trust_env = False
        self._session.headers.update(settings.headers)
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(_CONNECTIONS, _CONNECTIONS))

    def read(self, path: str, start: int | None, end: int | None) -> bytes:
        offset = start or 0
        if end is not None and end <= offset:
            return b""
        length = {} if end is None else {"length": end - offset}
        try:
            return self._call("GET", path, "OPEN", offset=offset, **length).content
        except OSError as error:
            is_plain = type(error) is OSError  # HDFS has no class for a start past the end.
            if is_plain and offset and offset >= self.size(path):
                return b""
            raise

    def size(self, path: str) -> int:
        return int(self._call("GET", path, "GETFILESTATUS").json()["FileStatus"]["length"])

    def statuses(self, folder: str, after: str) -> Iterator[dict[str, Any]]:
        while True:
            # If a parameter's name has a capital, the name node decodes all values twice.
            start = {"startafter": after} if after else {}
            page = self._call("GET", folder, "LISTSTATUS_BATCH", **start).json()["DirectoryListing"]
            found = page["partialListing"]["FileStatuses"]["FileStatus"]
            yield from found
            if not (found and page["remainingEntries"]):
                return
            if found[-1]["pathSuffix"] == after:
                raise OSError("WebHDFS sends the same page of the listing again")
            after = found[-1]["pathSuffix"]

    def write(self, path: str, content: IO[bytes]) -> None:
        settings = self._settings
        # CREATE would make the folders too, but by the data node's umask.
        self._call("PUT", path.rpartition("/")[0] or "/", "MKDIRS", **self._of_new_folders)

        def attempt(name_node: str) -> None:
            given = {"overwrite": "true", "noredirect": "true", **settings.for_new_files}
            data_node = self._ask(name_node, "PUT", path, "CREATE", given).json()["Location"]
            content.seek(0)
            self._send("PUT", data_node, data=content)

        self._retried(attempt)

    @property
    def _of_new_folders(self) -> dict[str, str]:
        return {"permission": self._settings.folder_permission}

    def rename(self, path: str, new_path: str) -> None:
        """Raises if the name is taken. Without options, HDFS would move a file into a folder."""
        self._call("PUT", path, "RENAME", destination=new_path, renameoptions="NONE")

    def remove(self, path: str) -> None:
        self._call("DELETE", path, "DELETE")

    def _call(self, method: str, path: str, operation: str, **given: object) -> requests.Response:
        return self._retried(lambda name_node: self._ask(name_node, method, path, operation, given))

    def _retried(self, attempt: Callable[[str], _Result]) -> _Result:
        """Each round asks every name node, beginning with the one that last answered."""
        nodes, patience = self._settings.name_nodes, self._settings.patience
        first = self._active
        for failures in itertools.count(1):
            node = (first + failures - 1) % len(nodes)
            try:
                result = attempt(nodes[node])
                break
            except _PASSING:
                rounds, within_round = divmod(failures, len(nodes))
                if rounds > patience.retries:
                    raise
                time.sleep(0 if within_round else patience.pause_after(rounds))
        self._active = node
        return result

    def _ask(
        self, name_node: str, method: str, path: str, operation: str, given: dict[str, Any]
    ) -> requests.Response:
        parameters = {"op": operation, "user.name": self._settings.user, **given}
        return self._send(method, f"{name_node}/webhdfs/v1{quote(path)}", params=parameters)

    def _send(self, method: str, url: str, **more: Any) -> requests.Response:
        patience = self._settings.patience
        timeout = patience.connect_seconds, patience.read_seconds
        response = self._session.request(method, url, timeout=timeout, **more)
        if not response.ok:
            raise _error_in(response)
        return response


def _error_in(response: requests.Response) -> OSError:
    try:
        remote = response.json()["RemoteException"]
        kind, message = remote["exception"], remote.get("message", "").partition("\n")[0]
    except (ValueError, KeyError):
        if response.status_code in (401, 403):
            return PermissionError(f"WebHDFS answers {response.status_code}")
        is_busy = response.status_code >= 500
        return (_TryAgain if is_busy else OSError)(f"WebHDFS answers {response.status_code}")
    return _ERRORS.get(kind, OSError)(f"{kind}: {message}")
