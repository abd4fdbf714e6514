"""Silo behind other libraries' interfaces. Each module needs the library that it is named for."""
