"""The report as web pages, which need no server and no network."""
