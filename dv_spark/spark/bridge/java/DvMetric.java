package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.Iterator;
import org.apache.spark.sql.connector.metric.CustomSumMetric;
import org.apache.spark.sql.connector.metric.CustomTaskMetric;

/** A counter on the scan's node in the Spark UI, and one task's value of it. */
public final class DvMetric extends CustomSumMetric implements CustomTaskMetric {
  private String name;
  private JsonNode content;

  /** The UI makes one by reflection, only to add up values. */
  public DvMetric() {}

  /** One for each field of an object that holds either labels or values. */
  static DvMetric[] all(JsonNode byName) {
    DvMetric[] metrics = new DvMetric[byName.size()];
    Iterator names = byName.fieldNames();
    for (int i = 0; i < metrics.length; i++) {
      metrics[i] = new DvMetric();
      metrics[i].name = (String) names.next();
      metrics[i].content = byName.get(metrics[i].name);
    }
    return metrics;
  }

  public String name() {
    return name;
  }

  public String description() {
    return content.asText();
  }

  public long value() {
    return content.asLong();
  }
}
