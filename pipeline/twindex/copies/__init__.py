"""Telling whether one picture is a copy of another. Nothing here knows of indexes, sources or clusters.

`thumbnails` and `forest` are cheap, and pick out pairs that are worth a look. `comparison` judges such a pair
on its pixels, and is the way into the modules that import OpenCV. `grouping` turns its verdicts into groups.

Places in a picture are in *unit coordinates*, from (0, 0) at its top left corner to (1, 1) at its bottom
right, whatever its size. A *warp* is a (3, 3) affine matrix from one picture's to another's.
"""
