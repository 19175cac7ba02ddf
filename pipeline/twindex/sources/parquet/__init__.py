"""Parquet files with a column of embeddings or of pictures.

`files` reads one file, and `table` names the rows of a set of them. `contents` finds the column of content
and reads it. `features` and `pictures` are the two sources.
"""
