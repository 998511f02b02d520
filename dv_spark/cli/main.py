"""The entry point of `dv-spark`."""

import click

from dv_spark.cli.changes import changes
from dv_spark.cli.demo import demo
from dv_spark.cli.history import history
from dv_spark.cli.inspect import inspect
from dv_spark.cli.purge import purge
from dv_spark.cli.scan import scan
from dv_spark.cli.verbosity import verbose_option
from dv_spark.cli.verify import verify
from dv_spark.cli.write import delete, migrate, upsert


@click.group(
    commands=[demo, scan, inspect, history, changes, verify, delete, upsert, migrate, purge],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="dv-spark")
@verbose_option
def main() -> None:
    """Scan, audit and change tables with deletion vectors on Spark.

    Exit status: 0 done, 1 the table is damaged or the job failed, 2 wrong usage.
    """
