"""The kinds of document that configure kwokfast: its catalog, and kwok's kinds."""
