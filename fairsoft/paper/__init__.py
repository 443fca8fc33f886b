"""The experiments of "Fair Soft Clustering", run again and compared with its figures."""
