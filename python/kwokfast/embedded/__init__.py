"""A real control plane on loopback, and the controller as a child process."""
