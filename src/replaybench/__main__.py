from replaybench.cli import app

app(prog_name="replaybench")
