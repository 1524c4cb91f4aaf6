"""Several daemons on one shared journal: leases, forwarding, and behaviour during a journal outage."""
