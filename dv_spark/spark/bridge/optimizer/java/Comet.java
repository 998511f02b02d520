package dvspark;

import org.apache.spark.sql.internal.SQLConf;

/** Comet runs nothing above another source's scan, unless it is told to convert the batches. */
final class Comet {
  private static final String CONVERTS = "spark.comet.sparkToColumnar.enabled";
  private static final String OPERATORS = "spark.comet.sparkToColumnar.supportedOperatorList";

  /** Whoever has set either of the two settings has made their own choice. */
  static void acceptScans(SQLConf conf) {
    String loaded =
        conf.getConfString("spark.plugins", "") + conf.getConfString("spark.sql.extensions", "");
    if (loaded.contains("Comet") && !conf.contains(CONVERTS) && !conf.contains(OPERATORS)) {
      conf.setConfString(OPERATORS, "BatchScan");
      conf.setConfString(CONVERTS, "true");
    }
  }
}
