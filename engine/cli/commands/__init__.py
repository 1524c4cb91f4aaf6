"""One module for each command group. `app` registers them."""
