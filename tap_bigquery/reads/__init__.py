"""The plan of each read, and the strategies that carry it out."""
