from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dv_spark
from dv_spark.storage.cache import Cache
from dv_spark.storage.ranges import coalesce


@given(st.lists(st.tuples(st.integers(0, 500), st.integers(1, 40))), st.integers(0, 30))
def test_each_range_lies_in_the_last_request_that_starts_at_or_before_it(found, gap):
    ranges = [(start, start + length) for start, length in found]
    requests = coalesce(ranges, gap, 60)
    for start, end in ranges:
        assert end <= max(request for request in requests if request[0] <= start)[1]
    assert all(end - start <= 60 for start, end in requests)
    assert all(b[0] - a[1] > gap or b[1] - a[0] > 60 for a, b in pairwise(requests))


def test_the_cache_drops_what_was_used_least_recently():
    cache = Cache(250_000)
    cache.put("a", 1, 100_000)
    cache.put("b", 2, 100_000)
    cache.get("a")
    cache.put("c", 3, 100_000)
    cache.put("too large", 4, 300_000)
    assert [cache.get(key) for key in ("a", "b", "c", "too large")] == [1, None, 3, None]


@pytest.mark.parametrize("secret", ["hunter/2", "/hunter", "12/hunter"])
def test_credentials_in_a_url_are_refused_unseen(secret):
    with pytest.raises(dv_spark.ConfigError, match="storage_options") as raised:
        dv_spark.plan(
            f"s3a://key:{secret}@bucket/table",
            storage_options={"endpoint_url": "http://127.0.0.1:1"},
        )
    assert "hunter" not in str(raised.value)


def test_an_unknown_scheme():
    with pytest.raises(dv_spark.ConfigError, match="nosuch"):
        dv_spark.plan("nosuch://bucket/table")
