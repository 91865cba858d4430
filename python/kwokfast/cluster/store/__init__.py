"""What a local cluster keeps on disk: its directory, its keys, its etcd and its snapshots."""
