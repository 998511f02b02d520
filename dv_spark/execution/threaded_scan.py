"""A whole scan in one process, on several threads, with its rows in the order of `scan`.

The consumer's thread opens the files, checks their deletes and starts the fetches, as `scan` does.
Other threads only decode. None of them ever waits for the consumer: it decodes a bounded run of
batches and is done, so a scan that is abandoned simply comes to rest.
"""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager

import pyarrow as pa

from dv_spark.execution.crew import Crew
from dv_spark.execution.file_reader import FileReader
from dv_spark.execution.lookahead import look_ahead
from dv_spark.execution.metrics import Metrics
from dv_spark.execution.row_group_reader import RowGroupReader
from dv_spark.execution.scan import file_readers
from dv_spark.model.files import FileEntry
from dv_spark.model.schema import arrow_schema
from dv_spark.planning.spec import ScanSpec

# A smaller row group is mostly Python's work, for which threads would only take turns.
_WORTH_A_THREAD = 512 << 10
_PIECES_FOR_A_THREAD = 2


def threaded_batches(
    spec: ScanSpec, files: Iterable[FileEntry], threads: int
) -> Iterator[pa.RecordBatch]:
    assert spec.limit is None
    settings, schema = spec.settings, arrow_schema(spec.columns)
    crew, run_bytes = Crew(threads) if threads > 1 else None, settings.prefetch_bytes // 4
    faults: list[Exception] = []

    def pieces() -> Generator["_Piece", None, None]:
        with _put_off(faults), closing(_row_groups(spec, files, faults)) as groups:
            for group in groups:
                # Half, so that most fit in one run though their size is only estimated.
                for part in group.split(run_bytes // 2) if crew else [group]:
                    helped = crew if part.decoded_bytes >= _WORTH_A_THREAD else None
                    yield _Piece(part, schema, helped, run_bytes)

    window = (settings.prefetch_bytes // 2 * threads, _PIECES_FOR_A_THREAD * threads if crew else 1)
    with closing(pieces()) as upcoming, closing(look_ahead(upcoming, *window, False)) as started:
        for piece in started:
            yield from piece.batches()
    if faults:
        raise faults.pop()


@contextmanager
def _put_off(faults: list[Exception]) -> Iterator[None]:
    """A stage that runs ahead ends quietly at a fault, so that the rows before it come first."""
    try:
        yield
    except Exception as error:
        faults.append(error)


def _row_groups(
    spec: ScanSpec, files: Iterable[FileEntry], faults: list[Exception]
) -> Generator[RowGroupReader, None, None]:
    """Each one's fetch has started."""
    window = (spec.settings.prefetch_bytes // 2, spec.settings.prefetch_files, spec.may_stop_early)

    def groups_of(opened: Iterable[FileReader]) -> Iterator[RowGroupReader]:
        with _put_off(faults):
            for file in opened:
                yield from file.row_groups()

    # Threads would lose some of its counts, but nobody reads them.
    with closing(look_ahead(file_readers(spec, files, Metrics()), *window)) as opened:
        yield from look_ahead(groups_of(opened), *window)


class _Piece:
    """Some rows of one row group. Without a crew, the consumer decodes them."""

    def __init__(
        self, group: RowGroupReader, schema: pa.Schema, crew: Crew | None, run_bytes: int
    ) -> None:
        self._group, self._crew, self._run_bytes, self.cost = group, crew, run_bytes, group.cost
        self._undecoded = (rows.to_batch(schema) for rows in group.rows())
        self._decoded: deque[pa.RecordBatch] = deque()
        self._run: Future[bool] | None = None
        self._is_cancelled = False

    def start(self, first: bool = False) -> None:
        if self._crew:
            self._run = self._crew.submit(self._decode, first)

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._run:
            self._run.cancel()
        self._group.cancel()

    def batches(self) -> Iterator[pa.RecordBatch]:
        while run := self._run:
            has_more = run.exception() is None and run.result()
            self._run, count = None, len(self._decoded)
            if has_more:
                self.start(first=True)
            for _ in range(count):
                yield self._decoded.popleft()
            run.result()
        yield from self._undecoded

    def _decode(self) -> bool:
        """One run of batches. False if it was the last."""
        size = 0
        for batch in self._undecoded:
            self._decoded.append(batch)
            size += batch.get_total_buffer_size()
            if size >= self._run_bytes or self._is_cancelled:
                return True
        return False
