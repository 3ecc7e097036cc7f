"""Methods on a pretrained backbone, which also host test-time adapters."""
