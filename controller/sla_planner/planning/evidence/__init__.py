"""What can be believed: which readings are valid, whether they agree, and which replicas really serve."""
