"""From a user's table, query or file to checked records, or to their sums alone."""

from fairsoft.sources.extract import read_extract, read_records
from fairsoft.sources.pushdown import read_tally

__all__ = ["read_extract", "read_records", "read_tally"]
