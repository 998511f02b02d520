import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from dv_spark.formats.iceberg.metadata.locating import Locator
from dv_spark.formats.iceberg.scan import locations
from dv_spark.model.files import origins_of

ROOTS = ["/", "//", "", "file:/", "file:///", "file://localhost/", "s3://", "s3a://b/", "gs://b/"]
NAMES = st.lists(st.sampled_from(["t", "té", "..", "", "b"]), max_size=3).map("/".join)


@settings(max_examples=400)
@given(
    st.tuples(st.sampled_from(ROOTS), NAMES).map("".join),
    st.lists(st.none() | NAMES, max_size=3),
    st.sampled_from(["/t", "/t/t", "file:/t", "s3://b/t", "gs://b"]),
    st.sampled_from([None, "/t", "s3://b/new"]),
)
def test_a_column_of_paths_is_mapped_as_each_path_is(start, rests, recorded, moved_to):
    paths = [None if rest is None else start + rest for rest in rests]
    locator, column = Locator(recorded, moved_to), pa.chunked_array([paths], pa.string())
    for name in ("actual", "comparable"):
        expected = [None if path is None else getattr(locator, name)(path) for path in paths]
        assert getattr(locations, name)(locator, column).to_pylist() == expected
    assert locations.origins(column) == origins_of(column)
