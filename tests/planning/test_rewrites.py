"""How a purge packs files."""

import random
from itertools import chain

import pytest

from dv_spark.planning.rewrites import pack_bins, pack_work

MB = 1 << 20


@pytest.mark.parametrize(
    ("sizes", "target", "slots", "count"),
    [
        ([1] * 100, 1024, 8, 1),
        ([96] * 24, 1024, 1, 3),
        ([96] * 24, 1024, 2, 4),
        ([96] * 24, 512, 2, 6),
        ([96] * 24, 1024, 200, 18),
        ([900], 1024, 4, 4),
        ([0, 0], 1024, 4, 1),
        ([], 1024, 4, 0),
    ],
)
def test_as_few_bins_as_fit_the_target_and_fill_the_slots(sizes, target, slots, count):
    bins = pack_bins([size * MB for size in sizes], [None] * len(sizes), target * MB, slots)
    assert len(bins) == count
    assert all(each.size <= target * MB for each in bins)


def test_every_piece_is_packed_once_in_order_and_with_its_own_partition():
    choose = random.Random(0)
    for _ in range(200):
        sizes = [choose.choice([0, 1, 50, 3000]) * MB * choose.random() for _ in range(30)]
        partitions, slots = choose.choices("abc", k=30), choose.randint(1, 40)
        bins = pack_bins(sizes, partitions, choose.choice([64, 1024]) * MB, slots)
        for name in "abc":
            pieces = [piece for each in bins if each.partition == name for piece in each.pieces]
            parts = {piece.number: piece.parts for piece in pieces}
            own = [number for number in range(30) if partitions[number] == name]
            assert pieces == [(n, part, parts[n]) for n in own for part in range(parts[n])]
        tasks = pack_work([each.size for each in bins], [len(b.pieces) for b in bins], slots)
        assert list(chain(*tasks)) == list(range(len(bins)))


def test_many_small_bins_share_tasks():
    assert len(pack_work([1000] * 10_000, [1] * 10_000, 2)) in (8, 9)
