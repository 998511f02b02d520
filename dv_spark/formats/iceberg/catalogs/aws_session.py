"""The botocore session with which we talk to a catalog on AWS."""

from typing import Any

from dv_spark.formats.iceberg.catalogs.catalog import Settings
from dv_spark.storage.aws import from_iceberg
from dv_spark.storage.aws.connection import client_config
from dv_spark.storage.aws.identity import Environment, identity_of


def aws_session(settings: Settings, service: str, environment: Environment) -> Any:
    """`service` is the prefix of its own keys: `glue` or `rest`."""
    from botocore.config import Config

    from dv_spark.storage.aws.sessions import blocking_session

    own = {key: str(value) for key, value in from_iceberg.of_service(settings, service).items()}
    connection = from_iceberg.connection_keys(own, service)
    keys = {key: value for key, value in from_iceberg.identity_keys(own, service).items() if value}
    session = blocking_session(identity_of(keys, environment), Config(**client_config(connection)))
    of_driver = environment.get("client_kwargs", {}).get("region_name")
    if region := connection.get("endpoint.region", of_driver):
        session.set_config_variable("region", region)
    return session
