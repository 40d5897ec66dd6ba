"""Servers, and clusters of child processes."""

from tfc.runtime.cluster.local import LocalCluster

__all__ = ["LocalCluster"]
