"""Starting tasks on their sessions."""
