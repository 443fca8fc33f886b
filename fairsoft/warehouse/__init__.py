"""Databases: how to talk to each, and how results are stored in one and read back."""
