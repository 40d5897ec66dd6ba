"""What a host puts around a model: batching, versions and isolation."""
