"""Read datasets in any form, split them, and convert them to dataset caches."""
