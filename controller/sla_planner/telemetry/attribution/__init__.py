"""Which series belong to which workload or frontend, and whether they are fresh and complete. Pure."""
