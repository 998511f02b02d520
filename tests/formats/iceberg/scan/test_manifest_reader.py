"""A process reads each manifest once, and never takes a stale one."""

import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import dv_spark
from dv_spark import DvError, MissingFileError
from dv_spark.formats.iceberg.metadata import avro_columns, entry_columns, manifests
from dv_spark.formats.iceberg.scan import manifest_reader
from dv_spark.formats.table_request import TableRequest
from dv_spark.planning.table_view import open_table
from tests.conformance.test_iceberg_spark import add_catalog, create
from tests.support.iceberg import IcebergTable, bounds, column, rows
from tests.support.reading import live_ids, physical_plan, read_all, spark_ids
from tests.support.s3 import s3a_keys, storage_options

COLUMNS = [column(1, "id", "long"), column(2, "v", "long")]


def one_row(table, number):
    own, other = (bounds(n, *[(n * number).to_bytes(8, "little")] * 2) for n in (1, 2))
    statistics = {side: own[side] + other[side] for side in own}
    return table.data(rows(id_1=[number], v_2=[2 * number]), **statistics)


class Remote:
    """A table on S3 with two files, of which the first has its row deleted."""

    def __init__(self, folder, s3, proxy):
        self._s3, self._proxy, self._bucket = s3, proxy, s3.new_bucket()
        self.url, self.options = f"s3://{self._bucket}/table", storage_options(proxy.url)
        self.table = IcebergTable(folder, COLUMNS, bound_for=self.url)
        first, second = (one_row(self.table, number) for number in (1, 2))
        self.commit(first, second, *self.table.vectors((first, {0})))

    def commit(self, *entries):
        self._s3.upload(self.table.commit(*entries).root, self._bucket)

    def ids(self, **options):
        return live_ids(self.url, **{"storage_options": self.options, **options})

    def manifests_read(self):
        """Since the last call."""
        names = [Path(request.path).stem for request in self._proxy.requests_for(".avro")]
        self._proxy.reset()
        return sorted(int(name[-1]) for name in names if name.startswith("manifest"))


@pytest.fixture
def remote(tmp_path, s3, proxy):
    return Remote(tmp_path / "table", s3, proxy)


@pytest.fixture
def parsed(monkeypatch):
    """The fields whose statistics were decoded, for each manifest that was."""
    calls = []

    def parse(data, listed, metadata, field_ids):
        calls.append(list(field_ids))
        return manifests.parse_manifest(data, listed, metadata, field_ids)

    monkeypatch.setattr(manifest_reader, "parse_manifest", parse)
    return calls


def test_another_plan_fetches_only_new_manifests_whatever_its_filter(remote):
    assert (remote.ids(), remote.manifests_read()) == ([2], [0, 1])
    assert (remote.ids(filters=[("v", "=", 4)]), remote.manifests_read()) == ([2], [])
    remote.commit(one_row(remote.table, 3))
    assert (remote.ids(filters=[("id", ">", 1)]), remote.manifests_read()) == ([2, 3], [2])
    assert (remote.ids(version=1), remote.manifests_read()) == ([2], [])


def test_advancing_fetches_only_new_manifests(remote):
    snapshot = open_table(TableRequest(remote.url, storage_options=remote.options)).snapshot
    assert (len(snapshot.files()), remote.manifests_read()) == (2, [0, 1])
    remote.commit(one_row(remote.table, 3))
    assert (len(snapshot.advance().files()), remote.manifests_read()) == (3, [2])


@pytest.mark.one_spark
def test_spark_fetches_only_new_manifests(remote, spark, configured, proxy):
    queries = [
        lambda: dv_spark.read(spark, remote.url),
        lambda: spark.read.format("dv").load(remote.url),
        lambda: spark.sql(f"SELECT * FROM dv.`{remote.url}` WHERE v > 0"),
    ]
    with configured(s3a_keys(proxy.url, "spark.hadoop.fs.s3a.")):
        assert (spark_ids(queries[0]()), remote.manifests_read()) == ([2], [0, 1])
        for number, query in enumerate(queries, 3):
            remote.commit(one_row(remote.table, number))
            assert spark_ids(query()) == list(range(2, number + 1))
            assert remote.manifests_read() == [number - 1]


@pytest.mark.oracle
def test_the_flag_decodes_only_new_manifests_and_those_of_java_in_step(
    oracle, configured, tmp_path, parsed, monkeypatch
):
    def served(condition):
        parsed.clear()
        with configured({"spark.dv.enabled": "true"}):
            frame = oracle.sql(f"SELECT id FROM {name} WHERE {condition}")
            assert "DvScan" in physical_plan(frame)
            return spark_ids(frame)

    def added(ids):
        return f"SELECT id, CAST(id DIV 2 AS decimal(9, 2)) p, 'text' || id t FROM {ids}"

    add_catalog(oracle, "reading", {"type": "hadoop", "warehouse": str(tmp_path)})
    name = create(oracle, added("range(0, 100, 1, 1)"), "p", catalog="reading")
    oracle.sql(f"DELETE FROM {name} WHERE id % 2 = 0")
    with monkeypatch.context() as patch:
        patch.setattr(avro_columns, "_FEWEST_RECORDS", 1)
        patch.delattr(entry_columns, "_one_by_one")
        assert served("id > 90") == [91, 93, 95, 97, 99]
    oracle.sql(f"INSERT INTO {name} {added('range(100, 101)')}")
    assert (served("id > 95"), parsed) == ([97, 99, 100], [[1]])


def test_other_settings_fetch_for_themselves(remote):
    assert (remote.ids(), remote.manifests_read()) == ([2], [0, 1])
    options = {**remote.options, "client_kwargs": {"region_name": "us-east-1"}}
    assert (remote.ids(storage_options=options), remote.manifests_read()) == ([2], [0, 1])


def test_a_table_that_is_made_again_shares_nothing(remote):
    """Its manifests have the same names and rows of the list as before."""
    assert remote.ids() == [2]
    before = remote.table.manifests
    shutil.rmtree(remote.table.root)
    table = remote.table = IcebergTable(remote.table.root, COLUMNS, bound_for=remote.url)
    first, second = (one_row(table, number) for number in (1, 2))
    table.commit(first, second, *table.vectors((second, {0})))
    table.manifests = before
    remote.commit()
    assert remote.ids() == [1]


def test_an_audit_reads_the_files_as_they_are_now(remote, s3):
    assert remote.ids() == [2]
    s3.client.put_object(Bucket=remote._bucket, Key="table/metadata/manifest-1.avro", Body=b"x")
    request = TableRequest(remote.url, storage_options=remote.options, keeps_faults=True)
    snapshot = open_table(request).snapshot
    assert len(snapshot.files()) == 2
    assert [Path(path).name for path, _ in snapshot.metadata_faults] == ["manifest-1.avro"]


def test_only_the_statistics_of_the_filter_are_decoded_and_only_once(tmp_path, parsed):
    table = IcebergTable(tmp_path, COLUMNS)
    files = [one_row(table, number) for number in range(3)]
    table.commit(*files, *table.vectors((files[0], {0})))
    for filters, count, decoded in [
        (None, 3, [[], []]),
        ([("v", "=", 2)], 1, [[2]]),
        ([("v", ">", 0)], 2, []),
        ([("id", "=", 2)], 1, [[1]]),
        ([("id", ">", 0), ("v", "<", 4)], 1, []),
    ]:
        parsed.clear()
        assert (len(dv_spark.plan(table, filters=filters).files), parsed) == (count, decoded)


def test_the_cache_is_bounded(tmp_path, parsed, monkeypatch, request):
    monkeypatch.setattr(manifest_reader, "_PARSED_BYTES", 40_000)
    manifest_reader.forget_manifests()
    request.addfinalizer(manifest_reader.forget_manifests)
    table = IcebergTable(tmp_path, COLUMNS)
    table.commit(*(one_row(table, number) for number in range(8)), per_manifest=1)
    assert live_ids(table) == live_ids(table) == list(range(8))
    assert len(parsed) > 12


def test_what_entries_inherit_is_never_stale(tmp_path):
    table = IcebergTable(tmp_path, COLUMNS)
    table.commit(one_row(table, 0), one_row(table, 1), per_manifest=1)

    def lineage():
        found = read_all(table, columns=["_row_id", "_last_updated_sequence_number"])
        return sorted(tuple(row.values()) for row in found.to_pylist())

    assert lineage() == [(0, 1), (1, 1)]
    table.manifests[0]["first_row_id"], table.manifests[1]["sequence_number"] = 70, 2
    table.commit()
    assert lineage() == [(1, 2), (70, 1)]


def test_checks_against_the_list_and_the_schema_are_made_again(tmp_path):
    table = IcebergTable(tmp_path, COLUMNS)
    table.commit(one_row(table, 1), one_row(table, 2)).commit(table.keys(rows(v_2=[2]), [2]))
    assert live_ids(table) == [2]
    table.metadata["schemas"][0]["fields"] = COLUMNS[:1]
    with pytest.raises(DvError, match="the key 2, which no schema has"):
        live_ids(table.save())
    table.manifests[0]["added_files_count"] = 3
    with pytest.raises(DvError, match="expected 3 live entries, found 2"):
        live_ids(table.commit())


def test_a_promoted_column_is_pruned_by_its_new_type(tmp_path):
    table = IcebergTable(tmp_path, [column(1, "id", "int")])
    sides = bounds(1, *[(-5).to_bytes(4, "little", signed=True)] * 2)
    table.commit(table.data(rows(id_1=pa.array([-5], pa.int32())), **sides))
    assert live_ids(table, filters=[("id", "<", 0)]) == [-5]
    table.metadata["schemas"][0]["fields"] = [column(1, "id", "long")]
    assert live_ids(table.save(), filters=[("id", "<", 0)]) == [-5]
    assert not dv_spark.plan(table, filters=[("id", ">", 0)]).files


def test_a_copy_and_its_original_are_apart(tmp_path):
    table = IcebergTable(tmp_path / "original", COLUMNS)
    table.commit(one_row(table, 1))
    copy = shutil.copytree(table.root, tmp_path / "copy")
    for place in (table.root, copy, table.root):
        (file,) = dv_spark.plan(place, relocate=True).files
        assert Path(file.path).parent.parent == place
    Path(table.manifests[0]["manifest_path"]).unlink()
    with pytest.raises(MissingFileError):
        dv_spark.plan(table)
