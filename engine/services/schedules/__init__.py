"""Recurring missions: the timer of each schedule, and the life cycle of its runs."""
