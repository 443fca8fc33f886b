"""The warehouse's migrations, views and example queries, as .sql files."""
