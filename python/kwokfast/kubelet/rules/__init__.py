"""The kubelet's rules: from an object and a time to what should be written. No I/O, no clock."""
