"""Running models in their real runtimes, in a child process."""
