"""The checkouts in which missions work: their own worktrees, or a shared one."""
