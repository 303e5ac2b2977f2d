"""`tracker user`: commands that manage the accounts of the review page."""

import sys
from typing import Annotated, Literal

import typer
from typer import Context, Option

from tracker.cli.help import CommandGroup
from tracker.cli.options import Db, Json, open_store
from tracker.cli.output import print_records, print_warning

app = typer.Typer(
    cls=CommandGroup, help="Manage the accounts of the review page.", no_args_is_help=True
)

Role = Literal["viewer", "photographer", "grader"]
PasswordFromStdin = Annotated[
    bool,
    Option("--password-stdin", help="Read the password from standard input instead of prompting."),
]


@app.command("add")
def add_account(
    context: Context,
    name: str,
    role: Annotated[Role, Option()],
    from_stdin: PasswordFromStdin = False,
    db: Db = None,
) -> None:
    """Add an account. Its name appears in sign-offs and in the audit log."""
    store = open_store(context, db, create=True)
    password = _read_password(from_stdin)
    store.accounts.add(name, role, password)
    print_warning(f"{name} can sign in as a {role}.")


@app.command("list")
def list_accounts(context: Context, db: Db = None, to_json: Json = False) -> None:
    """List the accounts."""
    store = open_store(context, db)
    print_records(store.accounts.every(), "name role disabled", to_json)


@app.command("reset")
def reset_password(
    context: Context, name: str, from_stdin: PasswordFromStdin = False, db: Db = None
) -> None:
    """Set a new password."""
    store = open_store(context, db)
    password = _read_password(from_stdin)
    store.accounts.reset(name, password)
    print_warning(f"{name} has a new password, and is signed out.")


@app.command("role")
def set_role(context: Context, name: str, role: Role, db: Db = None) -> None:
    """Change an account's role."""
    store = open_store(context, db)
    store.accounts.set_role(name, role)
    print_warning(f"{name} is a {role}, and is signed out.")


@app.command("disable")
def disable_account(context: Context, name: str, db: Db = None) -> None:
    """Disable an account and end its sessions. Its sign-offs remain."""
    store = open_store(context, db)
    store.accounts.disable(name)
    print_warning(f"{name} is disabled.")


@app.command("enable")
def enable_account(context: Context, name: str, db: Db = None) -> None:
    """Enable a disabled account."""
    store = open_store(context, db)
    store.accounts.enable(name)
    print_warning(f"{name} is enabled.")


def _read_password(from_stdin: bool) -> str:
    if from_stdin:
        return sys.stdin.readline().rstrip("\r\n")
    return typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
