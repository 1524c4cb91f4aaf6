"""The daemon: the HTTP API, the event feed and the dashboard, on the kernel's public API."""
