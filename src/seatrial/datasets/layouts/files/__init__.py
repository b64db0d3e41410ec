"""The `files` layout: any files, such as tokens, shards or parquet."""
