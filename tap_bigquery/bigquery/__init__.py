"""Google services to Arrow batches. Knows no Singer."""
