"""The types that missiond stores and exchanges. msgspec only, no I/O."""
