"""From a user's table, query or file to checked records, or to their sums alone."""

from fairsoft.sources.pushdown import read_tally
from fairsoft.sources.records import read_records

__all__ = ["read_records", "read_tally"]
