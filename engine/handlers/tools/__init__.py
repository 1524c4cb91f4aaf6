"""The tools that models call. `table.py` lists them."""
