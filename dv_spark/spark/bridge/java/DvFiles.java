package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.execution.datasources.InMemoryFileIndex;
import org.apache.spark.sql.execution.datasources.NoopCache$;

/** Answers {@code inputFiles()}. It has no root paths, so Spark lists nothing. */
public final class DvFiles extends InMemoryFileIndex {
  private final Planner planner;

  static ScalaSeq none() {
    return (ScalaSeq) (Object) scala.collection.immutable.Nil$.MODULE$;
  }

  DvFiles(SparkSession session, Planner planner) {
    super(
        session,
        none(),
        (scala.collection.immutable.Map) scala.collection.immutable.Map$.MODULE$.empty(),
        scala.Option.empty(),
        NoopCache$.MODULE$,
        scala.Option.empty(),
        scala.Option.empty());
    this.planner = planner;
  }

  public String[] inputFiles() {
    JsonNode files =
        planner.call("files", Planner.JSON.createObjectNode(), new ArrayList()).get("files");
    String[] uris = new String[files.size()];
    for (int i = 0; i < uris.length; i++) {
      uris[i] = ((JsonNode) files.get(i)).asText();
    }
    return uris;
  }
}
