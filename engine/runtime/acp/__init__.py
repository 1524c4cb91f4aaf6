"""Agents that speak the Agent Client Protocol (ACP): Claude Code, Codex, Gemini CLI and any other."""

from .runtime import AcpAgent, create_built_in_agents

__all__ = ["AcpAgent", "create_built_in_agents"]
