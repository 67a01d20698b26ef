import sys
from dataclasses import asdict, replace
from getpass import getpass

import click

from app.cli.output import Result, Terminal, job_command, table
from app.core.i18n import _
from app.download.secrets import Secret, read_secret, save_secret
from app.download.settings import MIRROR_MODES, load_settings, save_settings


@job_command
@click.option("--proxy", metavar="system|none|URL", help="Which proxy to use.")
@click.option("--proxy-user", metavar="NAME", help="Your user name at that proxy.")
@click.option("--index-url", metavar="URL", help="A package index to ask before pip's.")
@click.option("--mirrors", type=click.Choice(MIRROR_MODES), help="When to use mirrors in China.")
@click.option(
    "--secret",
    type=click.Choice([secret.value for secret in Secret]),
    help="Read a token or the proxy's password from standard input. An empty line deletes it.",
)
def command(terminal: Terminal, secret: str | None, **options: str | None) -> Result:
    """Show or change the proxy, mirrors and tokens."""
    settings = load_settings()
    if changes := {name: value for name, value in options.items() if value is not None}:
        settings = replace(settings, **changes)
        save_settings(settings)
    if secret:
        value = getpass(_("Token or password:") + " ") if sys.stdin.isatty() else sys.stdin.readline().rstrip("\r\n")
        save_secret(Secret(secret), value)
    stored = [one.value for one in Secret if read_secret(one)]
    rows = [*asdict(settings).items(), ("secrets", ", ".join(stored))]
    return Result(asdict(settings) | {"secrets": stored}, table(rows))
