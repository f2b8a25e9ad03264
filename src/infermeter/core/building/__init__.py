"""The worker's steps from a case to a program: load it, adapt it, and give it its inputs."""
