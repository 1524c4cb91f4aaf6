"""The handles of the public API, the HTTP client, and the portals for asyncio and synchronous code."""
