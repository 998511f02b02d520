"""How much one commit changed, as far as metadata tells."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Tally:
    """A count is None where it is not known. An updated row is both deleted and added."""

    rows_added: int | None = None
    rows_deleted: int | None = None
    vectors_added: int | None = None
    vectors_retired: int | None = None  # Replaced by another, or gone with their data files.

    def without_copies(self, copied: int | None) -> "Tally":
        """Takes out the rows that were only carried over into new files, if that is known."""
        added, deleted = minus(self.rows_added, copied), minus(self.rows_deleted, copied)
        return replace(self, rows_added=added, rows_deleted=deleted)


def total(*counts: int | None) -> int | None:
    return None if None in counts else sum(filter(None, counts))


def minus(whole: int | None, part: int | None) -> int | None:
    """None also where the part is the larger, since one of the two is then wrong."""
    return None if whole is None or part is None or part > whole else whole - part


def stated_count(value: object) -> int | None:
    """Writers give their counts as text or as numbers, and some give -1 for an unknown one."""
    text = str(value)
    return int(text) if text.isdecimal() and len(text) <= 18 else None
