"""The actors. Each has a bounded mailbox and handles one message at a time."""
