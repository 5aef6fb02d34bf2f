"""The service that watches a bundle in the store. It needs no torch."""
