"""What is stored: each format's frozen type, and its migrations. Nothing here knows the live settings."""
