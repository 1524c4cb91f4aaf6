"""Reactions to commits and runtime events. `supervisors/project.py` constructs and connects them."""
