"""From a user's table, query or file to validated `Records`."""

from fairsoft.sources.records import read_records

__all__ = ["read_records"]
