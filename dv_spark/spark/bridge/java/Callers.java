package dvspark;

import java.util.function.BiFunction;
import py4j.ClientServerConnection;
import py4j.PythonClient;

/**
 * Calls Python from any thread. py4j would keep a socket and a Python thread for each thread that
 * has ever called, and Spark's pools have hundreds and renew them.
 */
public final class Callers {
  private static volatile PythonClient pinned; // Null where threads share their connections.

  public static void setClient(Object client) {
    pinned = client instanceof PythonClient ? (PythonClient) client : null;
  }

  /** A connection that the thread had before belongs to a call that is still under way. */
  static Object call(BiFunction python, Object first, Object second) {
    PythonClient client = pinned;
    boolean connects = client != null && client.getPerThreadConnection() == null;
    try {
      return python.apply(first, second);
    } finally {
      if (connects) {
        hangUp(client);
      }
    }
  }

  private static void hangUp(PythonClient client) {
    ClientServerConnection connection = client.getPerThreadConnection();
    if (connection != null) {
      client.setPerThreadConnection(null);
      connection.shutdown();
      client.connectionStopped(connection);
    }
  }
}
