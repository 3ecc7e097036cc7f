"""The built-in methods: a folder for each family, and in it a file for each method.

In shapes, n is the batch size, d the number of features and K the number of classes. A *segment* is
a stretch of the stream, usually a task. `core/method.py` describes the hooks that methods override.
"""
