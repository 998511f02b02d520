"""The columns of a history's table, and SQL for its rows."""

from dataclasses import dataclass, replace

NAN = "double('NaN')"
# Keys from here on are never null or repeated, so that statistics can prove a whole file deleted.
LARGE_KEYS = 2000


@dataclass(frozen=True)
class Column:
    """`identity` outlives a new name or type, and is not given to a column that is added again."""

    identity: str
    name: str
    type: str = "struct"
    values: tuple[str, ...] = ()
    fields: tuple["Column", ...] = ()

    @property
    def ddl(self):
        inner = ", ".join(f"{field.name}: {field.ddl}" for field in self.fields)
        return f"struct<{inner}>" if self.fields else self.type

    def sql(self, number, shift="0"):
        """The value that the SQL `number` stands for, or the one `shift` places after it."""
        values = self.values
        if self.fields:
            empty = ", ".join("NULL" for _ in self.fields)
            full = ", ".join(field.sql(number, shift) for field in self.fields)
            values = ("NULL", f"struct({empty})", f"struct({full})", f"struct({full})")
        cases = (f"WHEN {at} THEN CAST({value} AS {self.ddl})" for at, value in enumerate(values))
        place = f"pmod(hash({number}, '{self.identity}') + {shift}, {len(values)})"
        return f"CASE {place} {' '.join(cases)} END"


def column(name, type, *values):
    return Column(name, name, type, values)


# Neighbouring values are those that a careless comparison gets wrong.
FIRST_COLUMNS = (
    column("id", "bigint"),
    column("p", "string", "'a'", "'b c'", "NULL"),
    column("v", "int", "NULL", "0", "1", "2", "3", "-2147483648"),
    column("d", "double", "0.0D", "-0.0D", "NULL", NAN, "double('Infinity')", "1.5D"),
    column("f", "float", "0.1", NAN, "NULL", "0.0D", "-0.0D"),
    column("amount", "decimal(9,2)", "NULL", "0", "0.01", "-0.01", "9999999.99"),
    column("note", "string", "NULL", "''", "' '", "'null'", "'é'", "'É'"),
    column("at", "timestamp", "NULL", *(f"timestamp_micros({n})" for n in (0, 1, -1))),
    column(
        "tags",
        "map<string,double>",
        *("NULL", "map()", "map('a', NULL)", "map('a', 0.0D)", "map('a', -0.0D)"),
        *(f"map('a', 1, 'b', {NAN})", f"map('a', {NAN}, 'b', 1)"),
        f"map('b', 1, 'a', {NAN})",
    ),
    column(
        "words",
        "array<string>",
        *("NULL", "array()", "array(NULL)", "array('')", "array('a, b')", "array('a', 'b')"),
        "array('b', 'a')",
    ),
    Column(
        "s",
        "s",
        fields=(
            column("a", "int", "NULL", "0", "1"),
            column("b", "array<double>", "array(0.0D)", "array(-0.0D)", f"array({NAN})"),
            column("c", "string", "'x'", "'y'"),
        ),
    ),
)


def rows_sql(columns, numbers, nudged=False):
    """A row for each number. `n` and `n + 1000` have one key, which is null for every eleventh.

    With `nudged`, half of the rows differ from the usual ones, each in a single column.
    """
    key = f"CASE WHEN n >= {LARGE_KEYS} THEN n WHEN n % 1000 % 11 > 0 THEN n % 1000 END"
    selected = [f"bigint({key}) AS id"]
    for place, each in enumerate(columns[1:]):
        shift = f"int(n % {2 * len(columns)} = {place})" if nudged else "0"
        selected.append(f"{each.sql('n', shift)} AS {each.name}")
    listed = ", ".join(f"({number})" for number in numbers)
    return f"SELECT /*+ COALESCE(1) */ {', '.join(selected)} FROM VALUES {listed} AS numbers(n)"


def altered(columns, identity, change):
    """The columns, with those that `change` returns in place of one, at any depth."""
    result = []
    for each in columns:
        if each.identity == identity:
            result += change(each)
        else:
            result.append(replace(each, fields=altered(each.fields, identity, change)))
    return tuple(result)


def paths(columns, prefix=""):
    """The present dotted name of each column and field, by its identity."""
    found = {}
    for each in columns:
        found |= {each.identity: prefix + each.name, **paths(each.fields, f"{each.name}.")}
    return found
