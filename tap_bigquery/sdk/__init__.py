"""A tap and a stream on the Meltano SDK that move Arrow batches in place of records."""
