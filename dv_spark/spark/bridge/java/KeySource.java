package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.List;
import org.apache.spark.api.java.JavaRDD;

/** The distinct values in some columns of a scan. They are read once, when a query first runs. */
public final class KeySource {
  final DvScan scan;
  private final List columns = new ArrayList();
  private ArrayNode pieces;

  KeySource(DvScan scan) {
    this.scan = scan;
  }

  void want(int column) {
    if (!columns.contains(Integer.valueOf(column))) {
      columns.add(Integer.valueOf(column));
    }
  }

  /** One piece from each task, as join_keys.py packs them. */
  synchronized ArrayNode keysIn(int column) {
    if (pieces == null) {
      pieces = read();
    }
    ArrayNode own = Planner.JSON.createArrayNode();
    for (int i = columns.indexOf(Integer.valueOf(column)); i < pieces.size(); i += columns.size()) {
      own.add((JsonNode) pieces.get(i));
    }
    return own;
  }

  private ArrayNode read() {
    ObjectNode arguments = scan.argumentsWithKeys();
    arguments.set("columns", (JsonNode) Planner.JSON.valueToTree(columns));
    List objects = new ArrayList();
    ArrayNode read = (ArrayNode) scan.table.planner.call("keys", arguments, objects).get("pieces");
    if (!objects.isEmpty()) {
      for (Object piece : ((JavaRDD) objects.get(0)).collect()) {
        read.add((byte[]) piece);
      }
    }
    return read;
  }
}
