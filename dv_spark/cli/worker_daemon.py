"""Starts local Python workers that mark dv_spark's warnings, which then stand out from the rest."""

import logging
import runpy

WARNING_MARK = "dv_spark warns: "

if __name__ == "__main__":
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(WARNING_MARK + "%(message)s"))
    logging.getLogger("dv_spark").addHandler(handler)
    runpy.run_module("pyspark.daemon", run_name="__main__")
