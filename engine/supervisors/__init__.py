"""The supervision tree: the restart policy, and what runs under a kernel, a runtime and a project."""
