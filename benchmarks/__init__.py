"""Times dv_spark beside the JVM connectors. See docs/benchmarks.md."""
