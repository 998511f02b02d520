"""An aiobotocore session that assumes an IAM role and renews it. s3fs has no argument for this."""

from functools import partial

from aiobotocore.credentials import (
    AioAssumeRoleCredentialFetcher,
    AioCredentialResolver,
    AioDeferredRefreshableCredentials,
)
from aiobotocore.session import AioSession

from dv_spark.storage.s3_settings import Role


class _RoleProvider:
    METHOD = "assume-role"

    def __init__(self, role: Role) -> None:
        self._role = role

    async def load(self) -> AioDeferredRefreshableCredentials:
        role, keys = self._role, self._role.get("source", {})
        source = AioSession()
        if keys.get("key"):
            source.set_credentials(keys["key"], keys["secret"], keys.get("token"))
        create_client = partial(
            source.create_client, endpoint_url=role.get("endpoint"), region_name=role.get("region")
        )
        fetcher = AioAssumeRoleCredentialFetcher(
            create_client, await source.get_credentials(), role["arn"], dict(role["request"])
        )
        return AioDeferredRefreshableCredentials(fetcher.fetch_credentials, self.METHOD)


def role_session(role: Role) -> AioSession:
    session = AioSession()
    session.register_component("credential_provider", AioCredentialResolver([_RoleProvider(role)]))
    return session
