"""Named accounts, and the sessions of those who have signed in."""

import hashlib
import hmac
import re
import secrets
import sqlite3
import time
import unicodedata

from core.errors import MorphoscopeError
from core.study.database import Database
from core.study.labels import fold
from core.study.people import GUEST, OWNER, Person, Role

SESSION_S = 12 * 3600
PASSWORD_LETTERS = (10, 200)
# 32 MiB, three times over.
HASH_METHOD = "scrypt:32768:8:3"

_NAME = re.compile(r"\w[\w .@'+-]{0,59}")


class Users:
    """Names are matched whatever their case."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._run = database.run

    def all(self) -> list[Person]:
        return [_person(row) for row in self._run("SELECT * FROM users ORDER BY name")]

    def exist(self) -> bool:
        return bool(self._run("SELECT 1 FROM users LIMIT 1"))

    def find(self, name: str) -> Person:
        if row := self._row(name):
            return _person(row)
        raise MorphoscopeError(
            f"This study has no account named {name}. `morphoscope users list` shows them."
        )

    def check_new_name(self, name: str) -> str:
        name = " ".join(unicodedata.normalize("NFC", name).split())
        # Many scripts write their vowels as marks, which \w leaves out.
        if not _NAME.fullmatch("".join(c for c in name if unicodedata.category(c)[0] != "M")):
            raise MorphoscopeError(
                f"“{name[:80]}” cannot name an account. Use up to 60 letters, digits, spaces "
                "and . @ ' + -"
            )
        if fold(name) in (fold(OWNER.name), fold(GUEST.name)):
            raise MorphoscopeError(f"The name {name} is reserved. Choose another.")
        if row := self._row(name):
            raise MorphoscopeError(
                f"There is an account named {row['name']} already. Choose another name, or "
                "change it with `morphoscope users password` or `morphoscope users role`."
            )
        return name

    def add(self, name: str, role: Role, password: str) -> Person:
        hashed = _hash(_checked(password))
        with self._database.transaction():
            name = self.check_new_name(name)
            self._run("INSERT INTO users VALUES (?, ?, ?)", name, role.name, hashed)
        return Person(name, role)

    def remove(self, name: str) -> Person:
        """What they wrote stays, under their name."""
        return self._sign_out_and(name, "DELETE FROM users WHERE name = ?")

    def set_password(self, name: str, password: str) -> Person:
        hashed = _hash(_checked(password))
        return self._sign_out_and(name, "UPDATE users SET password_hash = ? WHERE name = ?", hashed)

    def set_role(self, name: str, role: Role) -> Person:
        name = self.find(name).name
        self._run("UPDATE users SET role = ? WHERE name = ?", role.name, name)
        return Person(name, role)

    def sign_in(self, name: str, password: str) -> str | None:
        """A new session's secret. Slow on purpose, and as slow for a name that does not exist."""
        from werkzeug.security import check_password_hash

        row, password = self._row(name), unicodedata.normalize("NFKC", password)
        if row is None:
            _hash(password)
            return None
        if not check_password_hash(row["password_hash"], password):
            return None
        secret, now = secrets.token_urlsafe(32), time.time()
        self._run("DELETE FROM sessions WHERE expires_at <= ?", now)
        # The password may have been changed while it was being checked.
        started = self._run(
            """INSERT INTO sessions SELECT ?, name, ? FROM users
               WHERE name = ? AND password_hash = ? RETURNING name""",
            *(_digest(secret), now + SESSION_S, row["name"], row["password_hash"]),
        )
        return secret if started else None

    def change_password(self, name: str, password: str, new: str) -> str | None:
        """As `sign_in`, and ends every other session."""
        _checked(new)
        if self.sign_in(name, password) is None:
            return None
        self.set_password(name, new)
        return self.sign_in(name, new)

    def signed_in(self, secret: str) -> Person | None:
        rows = self._run(
            """SELECT name, role FROM sessions JOIN users USING (name)
               WHERE digest = ? AND expires_at > ?""",
            *(_digest(secret), time.time()),
        )
        return _person(rows[0]) if rows else None

    def sign_out(self, secret: str) -> None:
        self._run("DELETE FROM sessions WHERE digest = ?", _digest(secret))

    def browser_mark(self, name: str) -> str | None:
        """Is given to a browser that knew the password. It opens nothing."""
        row = self._row(name)
        return hmac.digest(row["password_hash"].encode(), b"mark", "sha256").hex() if row else None

    def _row(self, name: str) -> sqlite3.Row | None:
        rows = self._run("SELECT * FROM users")
        return next((row for row in rows if fold(row["name"]) == fold(name)), None)

    def _sign_out_and(self, name: str, statement: str, *values: object) -> Person:
        with self._database.transaction():
            person = self.find(name)
            self._run("DELETE FROM sessions WHERE name = ?", person.name)
            self._run(statement, *values, person.name)
        return person


def _person(row: sqlite3.Row) -> Person:
    return Person(row["name"], Role[row["role"]])


def _checked(password: str) -> str:
    fewest, most = PASSWORD_LETTERS
    if not fewest <= len(password) <= most:
        raise MorphoscopeError(
            f"A password has {fewest} to {most} characters. A few unrelated words make a good one."
        )
    # Keyboards differ in how they compose an accented letter.
    return unicodedata.normalize("NFKC", password)


def _hash(password: str) -> str:
    from werkzeug.security import generate_password_hash

    return generate_password_hash(password, HASH_METHOD)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
