"""From the YAML files and the overrides to checked, typed settings."""
