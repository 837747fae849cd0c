"""The record that a worker is alive, for the status page and for a container's health check."""
