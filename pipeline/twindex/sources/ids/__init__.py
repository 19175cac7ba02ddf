"""Keys for the rows of .npy files, from `--ids` or from the `metadata` folder of clip-retrieval."""
