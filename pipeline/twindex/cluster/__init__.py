"""Starting or joining a Dask cluster, and running a stage's tasks on it."""
