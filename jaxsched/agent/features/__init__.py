"""What a policy sees. Each column of its observation is one small function of a `Decision`."""
