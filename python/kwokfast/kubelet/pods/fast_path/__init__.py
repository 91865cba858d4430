"""Starts pods that are like many others without reading each of them."""
