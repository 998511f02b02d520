"""Sessions of botocore and aiobotocore that have one identity, and never fall back to another."""

from functools import partial
from typing import Any

from aiobotocore import credentials as async_credentials
from aiobotocore.session import AioSession
from botocore import credentials
from botocore.exceptions import NoCredentialsError
from botocore.session import Session

from dv_spark.storage.aws.identity import Identity, OfMachine, Role, StaticKeys

_METHOD = "assume-role"


class _Margins:
    """botocore's own are as long as the shortest role, which each request would assume anew."""

    _advisory_refresh_timeout, _mandatory_refresh_timeout = 300, 120


class _Renewed(_Margins, credentials.DeferredRefreshableCredentials):  # type: ignore[misc]
    pass


class _AsyncRenewed(_Margins, async_credentials.AioDeferredRefreshableCredentials):  # type: ignore[misc]
    pass


class _RoleProvider:
    def __init__(self, role: Role, source: Any) -> None:
        self._role, self._source = role, source

    def _fetcher(self, kind: Any, source_credentials: object) -> Any:
        if source_credentials is None:
            raise NoCredentialsError()
        role = self._role
        sts = partial(
            self._source.create_client, endpoint_url=role.endpoint, region_name=role.region
        )
        return kind(sts, source_credentials, role.arn, dict(role.request)).fetch_credentials


class _BlockingRole(_RoleProvider):
    METHOD = _METHOD

    def load(self) -> object:
        source = self._source.get_credentials()
        fetch = self._fetcher(credentials.AssumeRoleCredentialFetcher, source)
        return _Renewed(fetch, _METHOD)


class _AsyncRole(_RoleProvider):
    METHOD = _METHOD

    async def load(self) -> object:
        source = await self._source.get_credentials()
        fetch = self._fetcher(async_credentials.AioAssumeRoleCredentialFetcher, source)
        return _AsyncRenewed(fetch, _METHOD)


def blocking_session(identity: Identity, config: object = None) -> Session:
    """`config` holds the proxy and the timeouts, which requests to STS need too."""
    return _session(Session, _BlockingRole, identity, config)


def async_session(identity: Identity, config: object = None) -> AioSession:
    return _session(AioSession, _AsyncRole, identity, config)


def _session(kind: Any, role_kind: type[_RoleProvider], identity: Identity, config: object) -> Any:
    session = kind()
    session.set_default_client_config(config)
    if isinstance(identity, StaticKeys):
        session.set_credentials(identity.key, identity.secret, identity.token)
        return session
    if isinstance(identity, OfMachine):
        chosen = {"profile": identity.profile, "credentials_file": identity.profile_file}
        for name in filter(chosen.get, chosen):
            session.set_config_variable(name, chosen[name])
    resolver = session.get_component("credential_provider")
    if isinstance(identity, Role):
        source = _session(kind, role_kind, identity.source, config)
        resolver.providers = [role_kind(identity, source)]
    elif not isinstance(identity, OfMachine):
        resolver.providers = []
    elif identity.methods:
        resolver.providers = list(map(resolver.get_provider, identity.methods))
    return session
