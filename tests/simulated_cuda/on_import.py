"""Installs the device when imported: for a fork server's preload list, since a process that has trained cannot fork."""

from tests import simulated_cuda

simulated_cuda.install()
