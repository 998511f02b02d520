package dvspark;

import org.apache.spark.sql.catalyst.plans.logical.Join;

/** What each kind of join does with a side: 0 is the left. An unknown kind allows nothing. */
final class JoinSides {
  static boolean isInOutput(Join join, int side) {
    return is(join, "Inner|Cross|LeftOuter|RightOuter")
        || (side == 0 && is(join, "LeftSemi|LeftAnti|ExistenceJoin"));
  }

  /** Whether the output may have nulls in place of the side's columns. */
  static boolean isPadded(Join join, int side) {
    return is(join, side == 0 ? "RightOuter" : "LeftOuter");
  }

  /** Whether a row of the side that matches nothing has no effect on the output. */
  static boolean ignoresUnmatched(Join join, int side) {
    return is(join, "Inner|Cross|LeftSemi")
        || is(join, side == 0 ? "RightOuter" : "LeftOuter|LeftAnti|ExistenceJoin");
  }

  private static boolean is(Join join, String kinds) {
    return join.joinType().getClass().getSimpleName().replace("$", "").matches(kinds);
  }
}
