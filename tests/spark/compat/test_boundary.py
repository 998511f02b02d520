"""Whatever a new Spark or connector may move is named in one package."""

import re

import pytest

from tests.support.environment import ROOT

PRIVATE = re.compile(
    r"\._(j(df|sc|vm|rdd|reader|write|sparkSession|conf)|gateway)\b|setAccessible|getDeclared"
    r"|(field_of|call_private)\(|org\.apache\.spark\.sql\.delta|org\.apache\.iceberg\.spark\.\w"
)


def files_with_private_names(folder):
    sources = (file for file in folder.rglob("*") if file.suffix in (".py", ".java"))
    return {file for file in sources if PRIVATE.search(file.read_text())}


@pytest.mark.every_spark
def test_private_interfaces_are_used_only_by_compat():
    inside = files_with_private_names(ROOT / "dv_spark/spark/compat")
    assert files_with_private_names(ROOT / "dv_spark") == inside != set()
