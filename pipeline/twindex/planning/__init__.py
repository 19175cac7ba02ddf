"""What has changed, and what to do about it: functions on Arrow tables, each of which takes one partition.

They know nothing of Dask. `stages/compare.py` and `stages/plan.py` run them on the workers.
"""
