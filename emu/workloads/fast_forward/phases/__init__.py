"""A phase is one batch of a job's transfers. Where its time can be told, it sends no packets."""
