"""The gate on OpenCode: the plugin `missiond.js`, its installer, and the engine's end of its connection."""
