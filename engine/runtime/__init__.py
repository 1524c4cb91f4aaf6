"""The agent runtime: its interface, the session index, the halt procedure and the adapters."""
