"""User accounts of the review page."""

from dataclasses import dataclass

# In ascending order of privilege: each role has all the permissions of those before it.
ROLES = ("viewer", "photographer", "grader")


@dataclass(frozen=True)
class Account:
    """A user account of the review page.

    Attributes
    ----------
    name : str
        The username.
    role : str
        viewer, photographer or grader.
    disabled : bool
        Whether the account is blocked from signing in.
    """

    name: str
    role: str
    disabled: bool = False

    def has_role(self, role: str) -> bool:
        """Return whether the account has `role` or a more privileged one."""
        return ROLES.index(self.role) >= ROLES.index(role)
