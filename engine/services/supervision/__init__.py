"""Supervision of running missions: pending input, budgets, stalls and recovery."""
