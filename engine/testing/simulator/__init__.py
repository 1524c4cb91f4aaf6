"""An in-memory agent runtime. The engine calls `runtime`, and a test controls each `session`."""
