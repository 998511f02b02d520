"""What changed, worked out from nothing but whole snapshots."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal

ADDED = (
    "_change_type string, _commit_version long, _commit_timestamp timestamp, _change_ordinal int"
)
PLAIN = {"update_preimage": "delete", "update_postimage": "insert"}


@dataclass(eq=False)
class Commit:
    """A snapshot as its connector reads it. `facts` say how the commit was written."""

    version: int
    parent: "Commit | None" = field(repr=False)
    columns: tuple = field(repr=False)
    rows: list = field(repr=False)
    facts: set
    timestamp: datetime | None = None

    def ancestry(self):
        return [*(self.parent.ancestry() if self.parent else ()), self]

    def seen_through(self, columns):
        return [_seen_through(row, self.columns, columns) for row in self.rows]


def _seen_through(row, written, wanted):
    stored = {each.identity: (each, row[each.name]) for each in written}
    seen = {}
    for each in wanted:
        old, value = stored.get(each.identity, (None, None))
        nested = each.fields and value is not None
        seen[each.name] = _seen_through(value, old.fields, each.fields) if nested else value
    return seen


def collected(frame):
    return [row.asDict(recursive=True) for row in frame.collect()]


def text(value):
    """NaN equals NaN and -0.0 differs from 0.0. A map has no order, and a decimal no scale."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {text(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(text, value))}]"
    return repr(value.normalize() if isinstance(value, Decimal) else value)


def minus(rows, others):
    left, result = Counter(map(text, others)), []
    for row in rows:
        left[key := text(row)] -= 1
        if left[key] < 0:
            result.append(row)
    return result


def changes_of(commits, columns):
    """Each commit's inserts and deletes, with all added columns but the ordinal."""
    result = []
    for commit in commits:
        new = commit.seen_through(columns)
        old = commit.parent.seen_through(columns) if commit.parent else []
        stamp = {"_commit_version": commit.version, "_commit_timestamp": commit.timestamp}
        result += [{**row, "_change_type": "insert", **stamp} for row in minus(new, old)]
        result += [{**row, "_change_type": "delete", **stamp} for row in minus(old, new)]
    return result


def only(rows, names):
    return [{name: row[name] for name in names} for row in rows]


def unpaired(rows):
    return [
        {**row, "_change_type": PLAIN.get(row["_change_type"], row["_change_type"])} for row in rows
    ]


def paired(rows, keys):
    """Pairs as many rows of each key as can be. Of a repeated key, any others would do as well."""
    groups = {}
    for row in rows:
        group = groups.setdefault(text([row[name] for name in ("_commit_version", *keys)]), {})
        group.setdefault(row["_change_type"], []).append(row)
    result = []
    for group in groups.values():
        pairs = min(len(group.get(kind, ())) for kind in PLAIN.values())
        for image, kind in PLAIN.items():
            result += [{**row, "_change_type": image} for row in group.get(kind, [])[:pairs]]
            result += group.get(kind, [])[pairs:]
    return result


def assert_same_rows(actual, expected, what=""):
    surplus, missing = minus(actual, expected), minus(expected, actual)
    lines = [f"{what}: {len(surplus)} rows too many, and {len(missing)} of {len(expected)} missing"]
    for sign, rows in (("+", surplus), ("-", missing)):
        lines += [f"{sign} {line}" for line in sorted(map(text, rows))[:6]]
    assert not surplus and not missing, "\n".join(lines)


def assert_changes(frame, commits, columns, keys=()):
    """Checks the whole answer for a range, and returns its rows."""
    what = f"commits {[commit.version for commit in commits]}, keys {keys}"
    listed = ", ".join(f"{each.name} {each.ddl}" for each in columns)
    declared = frame.sparkSession.createDataFrame([], f"{listed}, {ADDED}")
    assert frame.dtypes == declared.dtypes
    assert all(each.nullable for each in frame.schema[: len(columns)])

    rows, expected = collected(frame), changes_of(commits, columns)
    actual = only(rows, frame.columns[:-1])
    assert_same_rows(unpaired(actual) if keys else actual, expected, what)
    if keys:
        names = ["_commit_version", "_change_type", *keys]
        assert_same_rows(only(actual, names), only(paired(expected, keys), names), what)

    places = {commit.version: place for place, commit in enumerate(commits)}
    found = sorted({(places[row["_commit_version"]], row["_change_ordinal"]) for row in rows})
    ordinals = [ordinal for _, ordinal in found]
    assert len(dict(found)) == len(found), f"{what}: a commit has two ordinals"
    assert ordinals == sorted(set(ordinals)), f"{what}: the ordinals do not rise"
    assert all(0 <= ordinal <= place for place, ordinal in found), f"{what}: {found}"
    return rows
