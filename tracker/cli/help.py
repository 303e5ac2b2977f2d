"""Command groups whose `--help` lists commands by section, with untruncated summaries."""

from typing import Any

from typer.core import TyperGroup

COMMAND_GROUPS = {
    "Manage photographs": "ingest import photos amend remove refused",
    "Query and export": "patients progress history lesions report export",
    "Review and correct": "serve review",
    "Manage patients": "details values note rename erase",
    "Administration": "pacs user db reanalyze",
    "Analysis and research": "demo analyze compare simulate evaluate train",
}
_MAX_SUMMARY_LENGTH = 200


class CommandGroup(TyperGroup):
    """A command group that wraps long summaries instead of truncating them."""

    def get_sections(self, context: Any) -> dict[str, list[str]]:
        """Return the command names under each section heading."""
        return {"CommandGroup": self.list_commands(context)}

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        name_width = max(len(name) for name in self.commands)
        for heading, names in self.get_sections(ctx).items():
            rows = []
            for name in names:
                summary = self.commands[name].get_short_help_str(_MAX_SUMMARY_LENGTH)
                rows.append((name.ljust(name_width), summary))
            with formatter.section(heading):
                formatter.write_dl(rows)


class RootCommandGroup(CommandGroup):
    """The top-level command group, whose sections are those of `COMMAND_GROUPS`."""

    def get_sections(self, context: Any) -> dict[str, list[str]]:
        return {heading: names.split() for heading, names in COMMAND_GROUPS.items()}
