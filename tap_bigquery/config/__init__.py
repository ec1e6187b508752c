"""The settings: their schema, and reading them."""
