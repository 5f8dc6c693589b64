"""Talking to warm-server: configuration, the current tenant, HTTP and retries."""
