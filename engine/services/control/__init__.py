"""Play, Pause and Stop, from the request to the last receipt, and the hold that follows a halt."""
