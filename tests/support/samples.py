"""Rows of every type, and queries over them, for comparisons with the real connectors."""

ROWS = """
SELECT id, CAST(id % 3 AS INT) AS part, CAST(id % 100 AS BYTE) AS tiny,
  IF(id % 11 = 0, NULL, concat('é', id)) AS text, CAST(id / 7 AS DECIMAL(9, 2)) AS small_money,
  CAST(-id * 1000003 AS DECIMAL(18, 3)) AS money, CAST(-id * 1e20 AS DECIMAL(38, 5)) AS huge,
  IF(id % 13 = 0, double('NaN'), id / 3) AS ratio, CAST(id / 9 AS FLOAT) AS single,
  id % 2 = 0 AS even, date_add(DATE '2020-01-01', CAST(id AS INT)) AS day,
  timestamp_micros(id * 1000001) AS moment,
  CAST(timestamp_micros(id * 77) AS TIMESTAMP_NTZ) AS wall,
  CAST(concat('b', id) AS BINARY) AS bytes,
  IF(id % 5 = 0, NULL,
    named_struct('a', id, 'b', named_struct('c', string(id), 'd', id * 2))) AS nest,
  IF(id % 6 = 0, NULL, array(named_struct('x', id, 'y', 1.5), NULL)) AS items,
  map(string(id), named_struct('p', id, 'q', array(id, NULL))) AS lookup
FROM range({}, {}, 1, 2)
"""
QUERIES = [
    "SELECT count(*) FROM {}",
    "SELECT part, count(*), sum(money), max(text) FROM {} GROUP BY part",
    "SELECT nest.b.d, items.y, lookup['7'].q, nest IS NULL FROM {} WHERE part = 1 OR id < 50",
    "SELECT id FROM {} WHERE nest.b.d > 5000 AND ratio > 1e9",
    "SELECT id FROM {} WHERE text LIKE 'é29%' OR day = DATE '2020-02-01' OR small_money < 1.5",
]
