"""The changes of seeded histories, against the snapshots as the connectors read them."""

import math
import os
import random
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta, timezone

import pytest

from tests.support.histories.delta import DeltaHistory
from tests.support.histories.expected import (
    assert_changes,
    assert_same_rows,
    changes_of,
    collected,
    only,
    paired,
    unpaired,
)
from tests.support.histories.history import WRITING_SETTINGS, History
from tests.support.histories.iceberg import IcebergHistory

pytestmark = pytest.mark.oracle

SEEDS = int(os.environ.get("DV_SPARK_SEEDS", "0"))
SWITCHES = {"enable_feed", "upgrade", "our_upgrade"}
ONLY_IN_VERSION_2 = {"rewrite_position_delete_files"}


@dataclass
class Variant:
    """The steps of each phase are shuffled. Some commit must show each of the `facts`."""

    kind: type[History]
    table: dict
    phases: list[str]
    facts: tuple[str, ...] = ()
    never: tuple[str, ...] = ()

    def steps(self, rng, further):
        """With `further`, each phase but a switch also takes that many steps of any kind."""
        allowed = sorted(set(self.kind.steps()) - SWITCHES - ONLY_IN_VERSION_2)
        if "vectors" in self.never:
            allowed = [
                name for name in allowed if not name.startswith(("our", "reorg", "restore_"))
            ]
        for phase in map(str.split, self.phases):
            if not SWITCHES & set(phase):
                phase += rng.sample(allowed, further)
            yield from rng.sample(phase, len(phase))


VARIANTS = {
    "delta": Variant(
        DeltaHistory,
        {"partition_by": "p"},
        ["append delete our_upsert add_column", "enable_feed", "merge our_purge", "restore"],
        facts=("vectors", "change files"),
    ),
    "iceberg": Variant(
        IcebergHistory,
        {"version": 2},
        [
            "append update equality_delete rename_column",
            "upgrade",
            "merge rollback overwrite our_purge add_column",
        ],
        facts=("position deletes", "vectors"),
    ),
    "delta-vectors": Variant(
        DeltaHistory,
        {"columnMapping.mode": "id", "checkpointInterval": "4"},
        [
            "update update_nothing update_signs restore_other_vectors reorg replace_where "
            "rename_column rename_field add_column_again our_upsert_of_a_new_column"
        ],
        never=("change files",),
    ),
    "delta-rewrites": Variant(
        DeltaHistory,
        {"enableDeletionVectors": "false", "partition_by": "p"},
        [
            "delete update_signs overwrite optimize add_field drop_column",
            "enable_feed",
            "update delete_partition widen_columns",
        ],
        facts=("change files",),
        never=("vectors",),
    ),
    "delta-feed": Variant(
        DeltaHistory,
        {
            "enableChangeDataFeed": "true",
            "enableInCommitTimestamps": "true",
            "partition_by": "p",
        },
        [
            "update_nothing merge delete_files our_delete our_upsert replace_where",
            "add_column_again rename_column update",
        ],
        facts=("vectors", "change files"),
    ),
    "iceberg-positions": Variant(
        IcebergHistory,
        {"version": 2, "partition_by": "p", "write.delete.granularity": "partition"},
        [
            "delete update_nothing our_upsert our_migration rewrite_position_delete_files "
            "evolve_partitions add_field widen_columns",
            "our_upgrade",
            "update delete_partition",
        ],
        facts=("position deletes",),
    ),
    "iceberg-vectors": Variant(
        IcebergHistory,
        {"partition_by": "p"},
        [
            "delete update_signs merge delete_files our_upsert our_upsert_by_equality "
            "our_migration rewrite_data_files rollback add_column_again rename_field"
        ],
        facts=("vectors",),
        never=("position deletes",),
    ),
    "iceberg-rewrites-2": Variant(
        IcebergHistory,
        {"version": 2, "mode": "copy-on-write"},
        ["append delete update_nothing merge equality_delete evolve_partitions drop_column"],
        facts=("removed files",),
        never=("vectors",),
    ),
    "iceberg-rewrites-3": Variant(
        IcebergHistory,
        {"mode": "copy-on-write", "partition_by": "p"},
        ["our_delete update update_signs overwrite_partitions our_upsert_of_a_new_column"],
        facts=("removed files",),
    ),
}
CASES = [
    pytest.param(
        (name, seed),
        id=f"{name}-{seed}",
        marks=[pytest.mark.long] if seed or "-" in name else [],
    )
    for seed in range(1 + SEEDS)
    for name in VARIANTS
]


@pytest.fixture(scope="module", params=CASES)
def history(request, oracle, configured, tmp_path_factory):
    name, seed = request.param
    variant, rng = VARIANTS[name], random.Random(f"{name}-{seed}")
    with configured(WRITING_SETTINGS):
        made = variant.kind(oracle, rng, tmp_path_factory.mktemp(name), **variant.table)
        made.take(*variant.steps(rng, further=4 if seed else 0))
    facts = set().union(*(commit.facts for commit in made.commits))
    assert seed or facts >= set(variant.facts)  # A further step may restore an older property.
    assert not facts & set(variant.never)
    made.seed, made.thorough = f"{name}-{seed}", seed > 0
    return made


@pytest.fixture
def rng(history):
    """A test draws the same when it runs alone."""
    return random.Random(history.seed)


@pytest.mark.parametrize("kind", [DeltaHistory, IcebergHistory], ids=["delta", "iceberg"])
def test_every_step_is_taken(kind):
    phases = [phase for each in VARIANTS.values() if each.kind is kind for phase in each.phases]
    assert set(" ".join(phases).split()) == set(kind.steps())


def test_the_whole_history(history):
    assert_changes(history.changes(), history.head.ancestry(), history.columns)


def test_keys_pair_deletes_with_inserts(history, rng):
    keys = rng.choice([["id"], ["id", "p"]])
    rows = assert_changes(
        history.changes(keys=keys), history.head.ancestry(), history.columns, keys
    )
    assert any(row["_change_type"] == "update_preimage" for row in rows)


def test_a_range_between_versions(history, rng):
    """Its end may have been rolled back since, and has the columns of its own time."""
    ends = history.commits[1:]
    for until in rng.sample(ends, 6 if history.thorough else 1):
        *earlier, _ = commits = until.ancestry()
        start = rng.randrange(len(earlier))
        frame = history.changes(earlier[start].version, until.version)
        assert_changes(frame, commits[start + 1 :], until.columns)


def test_a_range_between_times(history, rng):
    commits = history.head.ancestry()
    start, end = sorted(rng.sample(range(len(commits)), 2))
    since = commits[start].timestamp.replace(tzinfo=timezone.utc)
    until = commits[end].timestamp + timedelta(microseconds=500)
    frame = history.changes(since.astimezone(timezone(timedelta(hours=-7))), until)
    assert_changes(frame, commits[start + 1 : end + 1], commits[end].columns)


def test_few_columns_and_counts(history, rng):
    """Rows that differ only in columns that nobody asks for have still changed."""
    expected = changes_of(history.head.ancestry(), history.columns)
    frame = history.changes()
    assert frame.count() == len(expected)
    names = [rng.choice(history.columns).name, rng.choice(["_change_type", "_commit_version"])]
    assert_same_rows(collected(frame.select(*names)), only(expected, names), names)


def filters(history, rng):
    """Each as SQL, and as a function of a row."""
    v, a = history.path("v"), history.path("a").removeprefix("s.")
    low, commit = rng.randrange(200), rng.choice(history.head.ancestry()[1:])
    return {
        f"id BETWEEN {low} AND {low + 40}": lambda row: low <= (row["id"] or -1) <= low + 40,
        "id IS NULL": lambda row: row["id"] is None,
        "p = 'b c'": lambda row: row["p"] == "b c",
        "p IS NULL AND amount > 0": lambda row: row["p"] is None and (row["amount"] or 0) > 0,
        f"{v} > 2": lambda row: (row[v] or 0) > 2,
        "d = 0": lambda row: row["d"] == 0,
        "d > 2": lambda row: row["d"] is not None and (row["d"] > 2 or math.isnan(row["d"])),
        "note IS NULL": lambda row: row["note"] is None,
        f"s.{a} = 1": lambda row: row["s"] is not None and row["s"][a] == 1,
        f"_commit_version = {commit.version}": lambda row: row["_commit_version"] == commit.version,
        f"_commit_timestamp >= '{commit.timestamp}' OR id = {low}": lambda row: (
            row["_commit_timestamp"] >= commit.timestamp or row["id"] == low
        ),
        "_change_type = 'delete'": lambda row: row["_change_type"] == "delete",
    }


def test_filters(history, rng):
    expected = changes_of(history.head.ancestry(), history.columns)
    frame, choices = history.changes().drop("_change_ordinal"), list(filters(history, rng).items())
    for sql, holds in rng.sample(choices, len(choices) if history.thorough else 2):
        assert_same_rows(collected(frame.where(sql)), list(filter(holds, expected)), sql)


def test_a_filter_on_one_image_of_an_update_does_not_undo_the_pair(history):
    v, expected = history.path("v"), changes_of(history.head.ancestry(), history.columns)
    names = ["id", "_change_type", "_commit_version", v]
    actual = collected(history.changes(keys=["id"]).where(f"{v} > 1").select(*names))
    images = only([row for row in paired(expected, ["id"]) if (row[v] or 0) > 1], names)
    assert_same_rows(unpaired(actual), unpaired(images))

    # Which rows of a repeated key are paired is left open.
    counts = Counter((row["id"], row["_commit_version"], row["_change_type"]) for row in expected)
    repeated = {key[:2] for key, count in counts.items() if count > 1}
    actual, images = (
        [row for row in rows if (row["id"], row["_commit_version"]) not in repeated]
        for rows in (actual, images)
    )
    assert_same_rows(actual, images)
