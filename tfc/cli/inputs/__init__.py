"""From files and typed values to a model's inputs."""
