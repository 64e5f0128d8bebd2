"""Commands for named accounts. They take effect at once on a running server."""

import sys
from enum import StrEnum
from typing import Annotated

import typer
from typer import Argument, Option

from cli import options
from cli.output import say, show
from core.errors import MorphoscopeError
from core.study.people import Person, Role
from core.study.study import Study

commands = typer.Typer(help="Add and change the accounts that can sign in.", no_args_is_help=True)


class RoleName(StrEnum):
    viewer = "viewer"
    editor = "editor"
    owner = "owner"


_ROLES = "A viewer looks, an editor also writes and trains, an owner also adds files."
Name = Annotated[str, Argument(metavar="NAME")]
FromStdin = Annotated[
    bool, Option("--password-stdin", help="Read the password from standard input, without asking.")
]


@commands.command()
def add(
    name: Name,
    role: Annotated[RoleName, Option(help=_ROLES)] = RoleName.viewer,
    from_stdin: FromStdin = False,
    study_folder: options.StudyFolder = options.STUDY,
    as_json: options.AsJson = False,
) -> None:
    """Add an account."""
    study = Study(study_folder)
    person = study.users.add(study.users.check_new_name(name), Role[role], _password(from_stdin))
    _done(person, f"can sign in to {study.folder} as {role}", as_json)


@commands.command("list")
def list_(
    study_folder: options.StudyFolder = options.STUDY, as_json: options.AsJson = False
) -> None:
    """List the accounts."""
    rows = [_to_json(person) for person in Study(study_folder).users.all()]
    if not rows:
        say("This study has no accounts. Add one with `morphoscope users add NAME`.")
    show(rows, as_json, ["Name", "Role"], [list(row.values()) for row in rows])


@commands.command()
def remove(
    name: Name, study_folder: options.StudyFolder = options.STUDY, as_json: options.AsJson = False
) -> None:
    """Remove an account, and sign it out. What they wrote stays."""
    _done(Study(study_folder).users.remove(name), "can no longer sign in", as_json)


@commands.command()
def password(
    name: Name,
    from_stdin: FromStdin = False,
    study_folder: options.StudyFolder = options.STUDY,
    as_json: options.AsJson = False,
) -> None:
    """Set a new password, and sign the account out everywhere."""
    users = Study(study_folder).users
    person = users.set_password(users.find(name).name, _password(from_stdin))
    _done(person, "has a new password, and is signed out", as_json)


@commands.command()
def role(
    name: Name,
    role: Annotated[RoleName, Argument(metavar="ROLE", help=_ROLES)],
    study_folder: options.StudyFolder = options.STUDY,
    as_json: options.AsJson = False,
) -> None:
    """Change what an account may do."""
    _done(Study(study_folder).users.set_role(name, Role[role]), f"is now {role}", as_json)


def _password(from_stdin: bool) -> str:
    if from_stdin:
        return sys.stdin.readline().rstrip("\r\n")
    if not sys.stdin.isatty():
        raise MorphoscopeError("There is no terminal to ask for a password. Use --password-stdin.")
    return typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)


def _to_json(person: Person) -> dict[str, str]:
    return {"name": person.name, "role": person.role.name}


def _done(person: Person, what: str, as_json: bool) -> None:
    say(f"{person.name} {what}.")
    show(_to_json(person), as_json, [], [])
