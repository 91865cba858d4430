"""Queues, the workers that empty them, and what they count."""
