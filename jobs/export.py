"""Writes a table's live rows as plain files:

spark-submit jobs/export.py TABLE OUTPUT [--format parquet] [--sql QUERY]
"""

from dv_spark.cli.export import export

if __name__ == "__main__":
    export()
