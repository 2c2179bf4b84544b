import json

from click.testing import CliRunner

from shardio_cli import main

HOSTILE = "<script>document.title='run'</script><img src=x onerror=\"document.title='run'\"> &amp; \"$x$\""
UNRULY = "one\ntwo\r\tthree \x1b[2J \x9b1m \u2028 \u202e end"


def run(*arguments, fails=False):
    """A command's standard output, or its message if it is to fail."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result.output if fails else result.stdout


def run_json(*arguments):
    return json.loads(run(*arguments, "--json"))
