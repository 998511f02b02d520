"""`dv-spark verify` under spark-submit:

spark-submit jobs/verify.py TABLE [--json]
"""

from dv_spark.cli.verify import verify

if __name__ == "__main__":
    verify()
