"""Iceberg's own REST fixture, on loopback, with its tables on the S3 server."""

import os
from contextlib import contextmanager

from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway

from tests.support import jars
from tests.support.s3 import KEY, SECRET

_JARS = [
    *(
        f"org.apache.iceberg:iceberg-{n}:1.10.1"
        for n in ("api", "aws", "aws-bundle", "bundled-guava", "common", "core")
    ),
    "org.apache.iceberg:iceberg-core:1.10.1:tests",
    "org.apache.iceberg:iceberg-open-api:1.10.1:test-fixtures",
    *(
        f"org.eclipse.jetty:jetty-{n}:11.0.26"
        for n in ("http", "io", "security", "server", "servlet", "util")
    ),
    "com.github.ben-manes.caffeine:caffeine:2.9.3",
    "dev.failsafe:failsafe:3.3.2",
    "org.apache.httpcomponents.client5:httpclient5:5.5",
    "org.apache.httpcomponents.core5:httpcore5:5.3.4",
    jars.SQLITE,
]


def s3_properties(endpoint):
    return {"s3.endpoint": endpoint, "s3.path-style-access": "true", "client.region": "us-east-1"}


@contextmanager
def rest_catalog(s3, folder):
    """Yields the catalog's URL. It hands out the S3 credentials with each table."""
    class_path = jars.class_path(_JARS) + os.pathsep + str(jars.SPARK_HOME / "jars" / "*")
    port, process = launch_gateway(classpath=class_path, die_on_exit=True, return_proc=True)
    gateway = JavaGateway(gateway_parameters=GatewayParameters(port=port, auto_convert=True))
    properties = {
        **s3_properties(f"http://127.0.0.1:{s3.port}"),
        **{"s3.access-key-id": KEY, "s3.secret-access-key": SECRET, "include-credentials": "true"},
        "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        "uri": f"jdbc:sqlite:{folder}/catalog.db",
        "warehouse": f"s3://{s3.new_bucket()}/warehouse",
    }
    try:
        yield _serve(gateway, properties)
    finally:
        gateway.close()
        process.kill()
        process.wait()


def _serve(gateway, properties):
    """The fixture's own main() listens on every interface, so its parts are put together here."""
    jvm = gateway.jvm

    def call(member, *leading, arguments=()):
        member.setAccessible(True)
        array = gateway.new_array(jvm.Object, len(arguments))
        for index, argument in enumerate(arguments):
            array[index] = argument
        return member.invoke(*leading, array) if leading else member.newInstance(array)

    def constructor(name):
        declared = jvm.Class.forName(f"org.apache.iceberg.rest.{name}").getDeclaredConstructors()
        return next(each for each in declared if each.getParameterCount() == 1)

    fixture = call(constructor("RESTCatalogServer"), arguments=[jvm.java.util.HashMap(properties)])
    methods = fixture.getClass().getDeclaredMethods()
    backend = call(next(m for m in methods if m.getName() == "initializeBackendCatalog"), fixture)
    adapter = call(constructor("RESTServerCatalogAdapter"), arguments=[backend])
    jetty = jvm.org.eclipse.jetty
    handler = jetty.servlet.ServletContextHandler()
    servlet = jvm.org.apache.iceberg.rest.RESTCatalogServlet(adapter)
    handler.addServlet(jetty.servlet.ServletHolder(servlet), "/*")
    server = jetty.server.Server(jvm.java.net.InetSocketAddress("127.0.0.1", 0))
    server.setHandler(handler)
    server.start()
    return f"http://127.0.0.1:{server.getConnectors()[0].getLocalPort()}"
