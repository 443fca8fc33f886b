from typer.testing import CliRunner

from fairsoft.cli import app


def fairsoft(*arguments, **options):
    """Run the command in this process."""
    return CliRunner().invoke(app, list(map(str, arguments)), **options)
