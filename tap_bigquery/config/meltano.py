"""Meltano leaves nulls out of the config file that it writes, and in a stream map a null hides a column."""

import copy
import json
import os
import re
from typing import Any


def with_null_rules(config: dict[str, Any]) -> dict[str, Any]:
    """Puts them back from the variable that Meltano also sets, whose keys are dotted paths."""
    try:
        paths = json.loads(os.environ.get("MELTANO_EXTRACT_STREAM_MAPS") or "{}")
        nulls = [path for path, rule in paths.items() if rule is None]
    except (ValueError, AttributeError):
        return config  # the config file has the same fault, and it is named there
    maps = copy.deepcopy(config.get("stream_maps", {}))
    for path in nulls:
        *parents, name = (part.replace("\\.", ".") for part in re.split(r"(?<!\\)\.", path))
        holder = maps
        for parent in parents:
            holder = holder.setdefault(parent, {}) if isinstance(holder, dict) else None
        if isinstance(holder, dict):
            holder.setdefault(name, None)
    return config | {"stream_maps": maps} if nulls else config
