"""Messages, events and ids. Imports nothing else of keryx."""
