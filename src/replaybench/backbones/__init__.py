"""Networks below the head that are parts, as a project's own are."""
