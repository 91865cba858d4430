"""The processes of a local cluster: what each runs, and the supervisor that owns them."""
