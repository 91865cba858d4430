"""The user's own programs in a local cluster, such as a scheduler, a queue or an autoscaler."""
