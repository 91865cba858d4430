"""Flags, files and catalogs, validated once into frozen values."""
