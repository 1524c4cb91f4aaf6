"""The halt procedure: interrupt a family in passes, and report what was verified."""
