"""Requests, watches and the Lease. The only importer of `kubernetes`."""
