"""Memory and knowledge as documents of a tenant. Nothing here changes CrewAI."""
