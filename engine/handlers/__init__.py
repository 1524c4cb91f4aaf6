"""One function for each request of a user, and for each tool call of a model."""
