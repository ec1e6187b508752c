"""The SQLStream subclasses: a table, a custom query and daily shards."""
