"""`dv-spark scan` under spark-submit:

spark-submit jobs/scan.py TABLE [--sql QUERY] [--output PATH]
"""

from dv_spark.cli.scan import scan

if __name__ == "__main__":
    scan()
