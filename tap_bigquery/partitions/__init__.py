"""`tap-bigquery-partitions`: partitions to Cloud Storage and back, one folder each."""
