"""The pure rules: commands decide events, and events are folded into a mission. No I/O and no clock."""
