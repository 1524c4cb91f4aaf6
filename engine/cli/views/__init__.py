"""Pure functions that render API replies for the terminal."""
