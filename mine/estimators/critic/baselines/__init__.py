"""The cheap critics that a sceptic would try. They compete with the network on validation rows."""
