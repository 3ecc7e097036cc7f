"""Tables, for LaTeX and the web page alike."""
