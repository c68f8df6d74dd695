"""Batch jobs on Ray: `run` is the driver, `worker` the actor, and `jobs` what passes between them."""
