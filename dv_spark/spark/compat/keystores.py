"""Reads Hadoop's keystores, which Python cannot, through the JVM. `Leaf.java` does the same."""

from py4j.protocol import Py4JError

from dv_spark.spark.compat.jvm import JavaObject
from dv_spark.storage.hadoop_keys import KEYSTORES, is_store_key


def in_keystores(jvm: JavaObject, hadoop: JavaObject) -> dict[str, str]:
    """The stores' keys that they hold, and the setting that names them, emptied.

    If they cannot be read the setting stays, and a store that may depend on it is refused.
    """
    factory = jvm.org.apache.hadoop.security.alias.CredentialProviderFactory
    try:
        aliases = [alias for each in factory.getProviders(hadoop) for alias in each.getAliases()]
        found = {key: "".join(hadoop.getPassword(key)) for key in aliases if is_store_key(key)}
    except Py4JError:
        return {}
    return found | {KEYSTORES: ""}
