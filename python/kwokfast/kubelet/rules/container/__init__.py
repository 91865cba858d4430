"""The life of one container."""
