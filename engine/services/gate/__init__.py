"""The policy behind a runtime's gate: which calls of a mission are admitted, and when."""
