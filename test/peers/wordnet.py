"""Real English texts: WordNet's glosses."""

import random
from functools import cache

from peers.machine import tool


@cache
def shuffled_glosses() -> list[str]:
    glosses = {
        line.partition(" | ")[2].strip()
        for path in tool("wordnet").glob("data.*")
        for line in path.read_text(encoding="latin-1").splitlines()
        if not line.startswith(" ")  # The licence is indented.
    }
    ordered = sorted(glosses - {""})
    random.Random(0).shuffle(ordered)
    return ordered
