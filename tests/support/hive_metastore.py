"""The Hive metastore that pyspark ships, on loopback, inside the JVM of a running session."""

import threading
import uuid
from contextlib import closing, contextmanager

from hive_metastore import ThriftHiveMetastore, ttypes
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.transport import TSocket, TTransport


@contextmanager
def hive_metastore(spark, folder):
    """Its own main() listens on every interface, so its parts are put together here."""
    jvm = spark._jvm
    hive, thrift = jvm.org.apache.hadoop.hive, jvm.org.apache.thrift
    jvm.System.setProperty("derby.stream.error.file", str(folder / "derby.log"))
    conf = hive.conf.HiveConf()
    for key, value in {
        "javax.jdo.option.ConnectionURL": f"jdbc:derby:memory:{uuid.uuid4().hex};create=true",
        "datanucleus.schema.autoCreateAll": "true",
        "hive.metastore.schema.verification": "false",
        "hive.metastore.warehouse.dir": f"file:{folder}/warehouse",
        # Spark leaves out the default pool's jar.
        "datanucleus.connectionPoolingType": "HikariCP",
    }.items():
        conf.set(key, value)
    hive.metastore.txn.TxnDbUtil.prepDb(conf)  # The tables of locks.
    handler = hive.metastore.HiveMetaStore.newRetryingHMSHandler("tests", conf, False)
    socket = thrift.transport.TServerSocket(jvm.java.net.InetSocketAddress("127.0.0.1", 0))
    arguments = thrift.server.TThreadPoolServer.Args(socket)
    arguments.processor(hive.metastore.TSetIpAddressProcessor(handler))
    arguments.stopTimeoutVal(0)
    server = thrift.server.TThreadPoolServer(arguments)
    threading.Thread(target=server.serve, daemon=True).start()
    try:
        yield HiveMetastore(socket.getServerSocket().getLocalPort())
    finally:
        server.stop()


class HiveMetastore:
    def __init__(self, port):
        self.port = port
        self.settings = {"type": "hive", "uri": f"thrift://127.0.0.1:{port}"}

    def call(self, method, *arguments):
        socket = TSocket.TSocket("127.0.0.1", self.port)
        with closing(TTransport.TBufferedTransport(socket)) as transport:
            transport.open()
            client = ThriftHiveMetastore.Client(TBinaryProtocol(transport))
            return getattr(client, method)(*arguments)

    def lock(self, database, name):
        table = ttypes.LockComponent(
            ttypes.LockType.EXCLUSIVE, ttypes.LockLevel.TABLE, database, name
        )
        return self.call("lock", ttypes.LockRequest([table], None, "rival", "localhost")).lockid

    def unlock(self, lock_id):
        self.call("unlock", ttypes.UnlockRequest(lock_id))

    def locks(self):
        return [
            lock.lockid for lock in self.call("show_locks", ttypes.ShowLocksRequest()).locks or ()
        ]
