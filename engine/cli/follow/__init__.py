"""Following a running mission: the read loop, the displays and interactive prompts."""
