-- DuckDB skips the blocks of other runs by itself. PostgreSQL would read them all.
create index assignments_by_run on fairsoft.assignments (run_id, model);
