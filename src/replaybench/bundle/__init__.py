"""Copy a project for use elsewhere: an export for an offline machine, or a paper's supplement."""
