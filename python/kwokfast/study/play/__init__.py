"""Plays one run of a study, in a process of its own, on a cluster that is already up."""
