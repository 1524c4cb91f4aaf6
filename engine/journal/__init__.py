"""The durable journal, and the stores that it can live in."""
