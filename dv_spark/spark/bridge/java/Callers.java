package dvspark;

import java.util.HashMap;
import java.util.Map;
import py4j.ClientServerConnection;
import py4j.PythonClient;

/**
 * The threads that have connected to Python. py4j keeps their connections for ever, and Spark's
 * pools renew their threads. A pool has hundreds, which are too many to ask after from Python.
 */
public final class Callers {
  private final PythonClient python;
  private final Map connections = new HashMap();

  public Callers(PythonClient python) {
    this.python = python;
  }

  /** Notes this thread's connection, and closes those of the threads that have ended. */
  public synchronized void replaceEnded() {
    connections.put(Thread.currentThread(), python.getPerThreadConnection());
    for (Object thread : connections.keySet().toArray()) {
      if (!((Thread) thread).isAlive()) {
        ClientServerConnection connection = (ClientServerConnection) connections.remove(thread);
        connection.shutdown();
        python.connectionStopped(connection);
      }
    }
  }
}
