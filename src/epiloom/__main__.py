from epiloom.cli.main import app

app(prog_name="epiloom")
