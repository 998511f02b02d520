package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.alias.CredentialProvider;
import org.apache.hadoop.security.alias.CredentialProviderFactory;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;

/** A connector's table in a plan. It fills in the `ResolvedTable` of swap/messages.py. */
public abstract class Leaf {
  public static final String CHANGES_ROWS = "DELETE, UPDATE and MERGE are the connector's.";

  final ObjectNode table = Planner.JSON.createObjectNode();
  /** What the plan keeps if the scan stays the connector's. */
  LogicalPlan unswapped;

  /** Null for any other node. */
  static Leaf of(LogicalPlan node) throws Exception {
    Leaf delta = DeltaLeaf.at(node);
    return delta == null ? IcebergLeaf.at(node) : delta;
  }

  Leaf(LogicalPlan node, String format, Object name) {
    unswapped = node;
    table.put("format", format);
    table.put("name", name.toString());
  }

  abstract String connectorVersion() throws Exception;

  /** A later version might change rows in its scan, as by a mask, and nothing here would tell. */
  abstract boolean knows(String connectorVersion);

  /**
   * Asks the connector which snapshot it would read. Returns why the scan must stay with it, or
   * null. The memo lasts for one query.
   */
  abstract String resolve(Map memo) throws Exception;

  /** The pattern of storage/hadoop_keys.py is put in as this is compiled. */
  void describeStores(Configuration hadoop) throws Exception {
    Map keys = hadoop.getValByRegex("HADOOP_KEYS_PATTERN");
    keys.putIfAbsent("hadoop.user.name", UserGroupInformation.getCurrentUser().getShortUserName());
    readKeystores(hadoop, keys);
    table.set("hadoop", (JsonNode) Planner.JSON.valueToTree(keys));
    Map classes = hadoop.getValByRegex("^fs[.][a-z0-9]+[.]impl$");
    table.set("file_systems", (JsonNode) Planner.JSON.valueToTree(classes));
  }

  /** As in keystores.py, the setting stays only if they cannot be read. */
  private static void readKeystores(Configuration hadoop, Map keys) {
    try {
      for (Object provider : CredentialProviderFactory.getProviders(hadoop)) {
        for (Object alias : ((CredentialProvider) provider).getAliases()) {
          if (((String) alias).matches("HADOOP_KEYS_PATTERN.*")) {
            keys.put(alias, new String(hadoop.getPassword((String) alias)));
          }
        }
      }
      keys.remove(CredentialProviderFactory.CREDENTIAL_PROVIDER_PATH);
    } catch (java.io.IOException unreadable) {
      // A store that may depend on the setting is then refused.
    }
  }
}
