"""A whole mission on a private OpenCode with a scripted model, for `missiond demo`."""
