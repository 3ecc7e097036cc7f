"""What methods, selectors, probes and adapters are built on."""
