"""`dv-spark delete` under spark-submit:

spark-submit jobs/delete.py TABLE PREDICATE [--dry-run]
"""

from dv_spark.cli.write import delete

if __name__ == "__main__":
    delete()
