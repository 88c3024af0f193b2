"""The operator station: pages and a JSON API, served by a process of their own."""
