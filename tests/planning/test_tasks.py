import pyarrow as pa

from dv_spark.model.files import FILE_SCHEMA, FileSet
from dv_spark.planning.tasks import pack_tasks, unpack_tasks

MB = 1 << 20


def packed(sizes, slots, task_bytes=512 * MB):
    rows = [{"path": f"/{index}", "size": size} for index, size in enumerate(sizes)]
    tasks = pack_tasks(FileSet(pa.Table.from_pylist(rows, FILE_SCHEMA)), slots, 1.0, task_bytes)
    return [list(unpack_tasks([task])) for task in tasks]


def test_small_files_are_packed_evenly_and_each_task_holds_only_its_own():
    tasks = packed([MB] * 1000, slots=4)
    assert [len(task) for task in tasks] == [250] * 4
    assert [file.path for task in tasks for file in task] == [f"/{n}" for n in range(1000)]


def test_a_tiny_table_is_one_task():
    assert len(packed([1000] * 5, slots=8)) == 1


def test_a_large_file_is_split_into_shares_that_tile_it():
    shares = [file for task in packed([2000 * MB], slots=4) for file in task]
    parts = [part for file in shares for part in range(file.first_part, file.last_part + 1)]
    assert len(shares) == 4
    assert parts == list(range(shares[0].parts))
