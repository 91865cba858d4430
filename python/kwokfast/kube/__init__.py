"""Talks to the API server: credentials, transport, list and watch."""
