"""The built-in backbone plugins, which are written as a user's would be."""
