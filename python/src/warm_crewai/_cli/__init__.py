"""The `warm-crewai` command."""
