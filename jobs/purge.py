"""`dv-spark purge` under spark-submit:

spark-submit jobs/purge.py TABLE [--min-deleted 0.2] [--dry-run]
"""

from dv_spark.cli.purge import purge

if __name__ == "__main__":
    purge()
