"""The run loop: streams in, keys through queues, requests out through one writer."""
