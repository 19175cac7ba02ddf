"""Parquet files with a column of embeddings or of pictures.

`files` reads one file, `values` converts its scalar columns, and `table` names the rows of a set of files.
`contents` finds the column of content and reads it. `features` and `pictures` are the two sources.
"""
