"""Find, describe and load plugins, such as methods and selectors. No torch is imported here."""
