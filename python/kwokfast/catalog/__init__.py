"""Makes image catalogs from registries, from a cluster's nodes and from its Events."""
