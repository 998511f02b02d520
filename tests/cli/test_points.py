from datetime import datetime, timezone

import pytest

from dv_spark.cli.points import read_point
from dv_spark.errors import ConfigError


def point(text, *known):
    def require_version(name):
        if name not in known:
            raise ConfigError(f"There is no {name}.")

    return read_point("--since", text, "Europe/Paris", require_version)


@pytest.mark.parametrize(
    ("text", "in_utc"),
    [
        ("2026-01-05", (1, 4, 23)),
        ("2026/7/5", (7, 4, 22)),
        ("2026-01-05 9:30", (1, 5, 8, 30)),
        ("2026-01-05T22", (1, 5, 21)),
        ("2026-01-05T22:00:07.12", (1, 5, 21, 0, 7, 120_000)),
    ],
)
def test_a_time_without_a_zone_says_which_applies(text, in_utc, capsys):
    assert point(text) == datetime(2026, *in_utc, tzinfo=timezone.utc)
    assert "Europe/Paris" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-05T22:00:00.000Z",
        "2026-01-05 22:00 utc",
        "2026-01-05 23:00+01",
        "2026-01-05 16:30:00 -0530",
        "2026-01-06T03:30:00+05:30",
        "2026-01-05 17:00 America/New_York",
        "20260105T220000Z",
    ],
)
def test_a_time_with_a_zone(text, capsys):
    assert point(text) == datetime(2026, 1, 5, 22, tzinfo=timezone.utc)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("01/05/2026", "the day or the month"),
        ("5.1.26 22:00", "the day or the month"),
        ("22:00", "no date"),
        ("2026-01", "no day"),
        ("2026-01-05-10", "or in an offset"),
        ("2026-01-05-10:30", "or in an offset"),
        ("2026-01-05 22-15", "or in an offset"),
        ("20260105", "digits alone"),
        ("2026-02-30", "is not a time"),
        ("2026-01-05 22:00 CST", "abbreviation"),
        ("2026-01-05 10:00 pm", "24-hour"),
        ("2026-01-05 22:00 Europe/Nowhere", "Unknown time zone"),
        ("2026-03-29 02:30", "is skipped in Europe/Paris"),
        ("2026-10-25 02:30", r"comes twice .*02:30:00\+02:00 or .*02:30:00\+01:00"),
        ("yesterday", "There is no yesterday. Write a time"),
    ],
)
def test_what_is_refused(text, cause):
    with pytest.raises(ConfigError, match=cause):
        point(text)


def test_versions_and_names():
    assert [point(text) for text in (None, "0", "-7", str(2**62))] == [None, 0, -7, 2**62]
    names = ("audit", "2026-01", "2026-01-05-eod", "2026-01-05-10", "01-05-2026")
    assert tuple(point(name, name) for name in names) == names
    assert point("20260105", "20260105") == 20260105
