"""The first process of a job on each of its nodes, on Kubernetes and over ssh."""
