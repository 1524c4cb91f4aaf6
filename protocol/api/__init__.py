"""Every API request. `base` explains how one is declared."""
