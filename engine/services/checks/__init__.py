"""Checks, commits, diffs and landing: how missiond verifies and delivers a mission's work."""
