from dataclasses import fields

from dv_spark.options import Settings
from dv_spark.storage.keys.table import as_markdown
from tests.support.environment import ROOT


def test_the_settings_table_matches_the_declarations():
    lines = (ROOT / "docs" / "configuration.md").read_text().splitlines()
    assert [line for line in lines if line.startswith("| `spark.dv.")] == [
        "| `{key}` | `{default}` | {help} |".format(**setting.metadata)
        for setting in fields(Settings)
    ]


def test_the_page_of_keys_is_made_from_their_table():
    assert (ROOT / "docs" / "keys.md").read_text() == as_markdown()
