"""Seeded random SQL over the columns of the differential tests."""

_LEAVES = {
    "whole": ["y", "i", "l", "p", "t", "t", "n.i", "id", "2", "-3", "0", "100Y", "7S"],
    "decimal": ["m", "k", "w", "q", "q", "r", "r", "1.5", "0.005", "-2.50", "1BD"],
    "float": ["f", "d", "d", "0.5D", "-0.0D", "2.0F"],
    "text": ["s", "s", "z", "z", "'a'", "'é'", "''"],
    "date": ["day", "day", "CAST(ts AS DATE)", "DATE'2000-03-01'"],
    "truth": ["b", "b", "NULL"],
}
_PATTERNS = [
    *("a%", "%b", "%a%", "a%b", "%a%b%", "_", "__", "_%", "a_", "%é_", "%\\\\%", "b\\\\%"),
    *("%.%", "%b%a", "a%a%", "%\\n%", "%", "", "%\\\\_%_"),
]
_ANY = [
    "IF({truth}, {0}, {0})",
    "CASE WHEN {truth} THEN {0} WHEN {truth} THEN {0} END",
    "coalesce({0}, {0})",
    "nullif({0}, {0})",
]
_ARITHMETIC = ["({0} + {0})", "({0} - {0})", "({0} * {0})", "(- {0})", "abs({0})"]
_SHAPES = {
    "whole": [
        *_ARITHMETIC,
        *("({0} % {0})", "pmod({0}, {0})", "({0} DIV {0})", "try_add({0}, {0})"),
        *("CAST({0} AS BYTE)", "CAST({0} AS LONG)", "CAST({decimal} AS INT)"),
        *("try_cast({decimal} AS SHORT)", "CAST({truth} AS INT)", "length({text})"),
        *(f"{part}({{date}})" for part in ("year", "quarter", "month", "day")),
        *("dayofweek({date})", "dayofyear({date})", "datediff({date}, {date})"),
        "IF(t = 0, NULL, {0} DIV t)",
    ],
    "decimal": [
        *_ARITHMETIC,
        *("({0} * {0})", "({0} / {0})", "({0} / {whole})", "({0} * (1 - {0}))", "({whole} + {0})"),
        *("CAST({0} AS DECIMAL(6, 1))", "CAST({0} AS DECIMAL(18, 5))", "round({0}, 1)"),
        *("CAST({whole} AS DECIMAL(4, 2))", "CAST({0} AS DECIMAL(38, 0))", "round({0})"),
        "try_divide({0}, {0})",
    ],
    "float": [
        *_ARITHMETIC,
        *("({0} / {0})", "({whole} / {whole})", "CAST({decimal} AS DOUBLE)"),
        "CAST({whole} AS FLOAT)",
    ],
    "text": ["substring({0}, 2, 1)", "substring({0}, 0, 2)", "substr({0}, 2)", "left({0}, 1)"],
    "date": ["date_add({0}, t)", "date_sub({0}, y)", "({0} + 366)"],
    "truth": ["({0} AND {0})", "({0} OR {0})", "(NOT {0})"],
}
_LISTS = {
    "whole": ["(0, 3, -1)", "(1, NULL)", f"({', '.join(map(str, range(-2, 30, 2)))})"],
    "decimal": ["(0.01, 2.5)", "(0, NULL)"],
    "text": ["('a', 'é', '')", "('A', NULL)"],
}
KINDS = list(_LEAVES)


class _Parts(dict):
    """Each placeholder of a shape becomes another expression."""

    def __init__(self, make):
        self._make = make

    def __missing__(self, kind):
        return self._make(kind)


def expression(rng, kind, depth=3):
    if kind == "truth" and rng.random() < 0.7:
        return _test(rng, depth)
    if depth <= 0 or rng.random() < 0.15:
        return rng.choice(_LEAVES[kind]).replace("NULL", "CAST(NULL AS BOOLEAN)")
    shape = rng.choice(_ANY if rng.random() < 0.2 else _SHAPES[kind]).replace("{0}", f"{{{kind}}}")
    return shape.format_map(_Parts(lambda part: expression(rng, part, depth - 1)))


def _test(rng, depth):
    kind = rng.choice([*KINDS[:-1], "whole", "decimal", "text"])
    left, right = (expression(rng, kind, depth - 1) for _ in range(2))
    tests = [f"{left} {rng.choice(['=', '!=', '<', '<=', '>', '>=', '<=>'])} {right}"] * 4
    tests.append(f"{left} IS {rng.choice(['', 'NOT'])} NULL")
    if kind in _LISTS:
        tests.append(f"{left} {rng.choice(['IN', 'NOT IN'])} {rng.choice(_LISTS[kind])}")
    if kind == "text":
        tests += [f"{left} {rng.choice(['LIKE', 'NOT LIKE'])} '{rng.choice(_PATTERNS)}'"] * 6
    return f"({rng.choice(tests)})"


_KEYS = [["id", "t", "y", "i", "l", "p"], ["id", "t"], ["z", "s"], ["day"], ["q"], ["ts"], ["d"]]
_SIDES = [
    *["SELECT * FROM {table} WHERE {filter}"] * 6,
    *["SELECT * FROM {table}"] * 3,
    "SELECT * FROM {table} WHERE {filter} UNION ALL SELECT * FROM {{0}} WHERE t > 1",
    "SELECT * FROM {table} WHERE {filter} ORDER BY id LIMIT 40",
    "SELECT * FROM (SELECT *, rank() OVER (PARTITION BY p ORDER BY id) o FROM {table}) WHERE o < 9",
    "SELECT *, count(*) AS c FROM (SELECT {columns} FROM {table} WHERE {filter}) GROUP BY ALL",
]
_FILTERS = ["id % 7 = 1", "t > 0", "z LIKE '%a%'", "p = 1", "q < r", "id < 90", "id < 0", "b"]
_JOINS = ["", "", "", "", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI"]
_TOTALS = [
    *("count(*)", "count({}.t)", "sum({}.t)", "sum({}.q)", "sum({0}.q * {0}.r)", "min({}.z)"),
    *("max({}.day)", "count(DISTINCT {}.y)", "sum(coalesce({}.t, 5))", "avg({}.q)", "sum({}.m)"),
    *("sum({}.w)", "count(*) FILTER (WHERE {}.t > 0)"),
]


def joins(rng):
    """A query in which {0} is a table with deletes, and {0}_small one without."""
    columns = "id, t, y, i, l, p, z, s, day, q, r, ts, d, m, w"

    def side():
        table = rng.choice(["{0}", "{0}", "{0}_small"])
        return rng.choice(_SIDES).format(table=table, filter=rng.choice(_FILTERS), columns=columns)

    text, visible = f"({side()}) t0", ["t0"]
    for name in ("t1", "t2")[: rng.randint(1, 2)]:
        kind, keys = rng.choice(_JOINS), rng.choice([*_KEYS, _KEYS[1], _KEYS[1]])
        other, equals = rng.choice(visible), rng.choice(["=", "=", "=", "=", "=", "<=>"])
        text += f" {kind} JOIN ({side()}) {name} ON {name}.{rng.choice(keys)} {equals} "
        text += f"{other}.{rng.choice(keys)}" + rng.choice(["", "", f" AND {name}.t < {other}.p"])
        visible += [name] * (kind not in ("LEFT SEMI", "LEFT ANTI"))
    if rng.random() < 0.3:
        ids = ", ".join(f"{name}.id" for name in visible)
        return f"SELECT count(*) c, sum(hash({ids})) h FROM {text}"
    summed = rng.choice(visible)
    values = [total.format(summed) for total in rng.sample(_TOTALS, rng.randint(1, 2))]
    values += rng.choice([[], [f"{rng.choice(visible)}.{rng.choice('pyz')}"]])
    listed = ", ".join(f"{value} AS c{n}" for n, value in enumerate(values))
    return f"SELECT {listed} FROM {text} GROUP BY ALL"
