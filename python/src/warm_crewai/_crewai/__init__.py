"""Everything that changes CrewAI's behaviour.

CrewAI's public hooks are two storage factories, which `factories` fills. They are told neither who
is asking nor which embedder it has, and CrewAI swallows most of what a storage raises. The rest is
done by subclasses where that is possible (`memory`, `slices`), and otherwise by patches. Each module
ends with its `PATCHES`, with the reason for each, and `EXPECTED`: what else of CrewAI it relies on.
`hooks` gathers them, and `fit` checks them.
"""
