"""The root sessions of missions: their creation, their configuration and their actors."""
