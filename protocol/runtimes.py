"""The names of the built-in runtimes."""

OPENCODE = "opencode"
"""Selects the kernel's default runtime, unless the settings define a runtime of this name."""
BUILT_IN_AGENTS = ("claude", "codex", "gemini")
DEFAULT_MODEL = "default"
"""On an ACP agent, the id of the model that the user's own settings select."""
AGENT_SESSION_VARIABLE = "MISSIOND_AGENT_SESSION"
"""The marker of an ACP agent and of everything that it starts. Its value is the session id."""
