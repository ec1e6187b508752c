"""What the tap is compared with. Each takes the tap's `--config` and `--catalog`, and gets its allocator tuning."""

from tap_bigquery.__main__ import tune_process

tune_process()
