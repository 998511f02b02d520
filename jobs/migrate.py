"""`dv-spark migrate` under spark-submit:

spark-submit jobs/migrate.py TABLE [--to dv] [--dry-run]
"""

from dv_spark.cli.write import migrate

if __name__ == "__main__":
    migrate()
