"""`dv-spark changes` under spark-submit:

spark-submit jobs/changes.py TABLE [--since POINT] [--until POINT] [--keys COLUMNS] [--output PATH]
"""

from dv_spark.cli.changes import changes

if __name__ == "__main__":
    changes()
