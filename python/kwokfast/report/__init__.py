"""Tables and plots of finished runs, and of a live cluster's images."""
