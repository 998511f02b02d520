"""`dv-spark upsert` under spark-submit:

spark-submit jobs/upsert.py TABLE CHANGES --key COLUMN [--dry-run]
"""

from dv_spark.cli.write import upsert

if __name__ == "__main__":
    upsert()
