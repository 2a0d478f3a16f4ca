"""Cheap critics, which validation rows weigh beside the network."""
