"""From files and Python objects to named columns, with all parsing of text."""
