"""Reads and checks a command's input: settings from files and the environment, catalogs and state."""

import decimal
import difflib
import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import dotenv
import jsonschema

from tap_bigquery.errors import TapError

logger = logging.getLogger(__name__)

_BOOLEANS = dict.fromkeys(("true", "1", "yes", "on"), True) | dict.fromkeys(
    ("false", "0", "no", "off"), False
)


def parse_json_object(content: bytes, what: str) -> dict[str, Any]:
    try:
        parsed = json.loads(content, parse_float=decimal.Decimal)
    except json.JSONDecodeError as error:
        raise TapError(f"{what} is not valid JSON: {error}.") from None
    except UnicodeDecodeError:
        raise TapError(f"{what} is not valid JSON: save it as UTF-8.") from None
    except (ValueError, RecursionError):
        raise TapError(f"{what} is nested too deeply, or holds a number of thousands of digits.") from None
    if not isinstance(parsed, dict):
        raise TapError(f"{what} must hold a JSON object, in braces.")
    return parsed


def read_config_files(paths: Iterable[str]) -> dict[str, Any]:
    """Later files win. ENV is not one."""
    config: dict[str, Any] = {}
    for path in (path for path in paths if path != "ENV"):
        if "{" in path and not os.path.exists(path):  # noqa: PTH110  # Path.exists raises on long names
            raise TapError("--config takes the path of a JSON file, or ENV, not the JSON itself.")
        try:
            config |= parse_json_object(Path(path).read_bytes(), f"The config file {path}")
        except OSError as error:
            raise TapError(f"Cannot read the config file {path}: {error.strerror}.") from None
    return config


def resolved(
    config: Mapping[str, Any],
    schema: Mapping[str, Any],
    *,
    env_prefix: str | None,
    normalize: Callable[[dict[str, Any]], dict[str, Any]],
) -> dict[str, Any]:
    """A command's checked settings: `config`, under the variables if `env_prefix` is given."""
    known = schema["properties"]
    if env_prefix:
        config = {**config, **read_environment(schema, env_prefix)}
        expected = [f"{env_prefix}{name.upper()}" for name in (*known, "loglevel")]
        for variable in sorted(os.environ.keys() - set(expected)):
            # Meltano's own variables have a second underscore, and the file tap's a longer prefix.
            others = (f"{env_prefix}_", f"{env_prefix}FILES_")
            if variable.upper().startswith(env_prefix) and not variable.startswith(others):
                _warn_of_unknown_variable(variable, env_prefix, known)
    return validated(normalize(dict(config)), schema)


def _warn_of_unknown_variable(variable: str, prefix: str, known: Mapping[str, Any]) -> None:
    name = variable[len(prefix) :].lower()
    # Meltano also sets one for each member of an object, such as TAP_BIGQUERY_STREAM_MAPS_USERS_EMAIL.
    if not any(
        name.startswith(f"{key}_") for key, schema in known.items() if "object" in schema.get("type", [])
    ):
        _warn_of_unknown(variable, name, known, lambda likely: f"{prefix}{likely.upper()}")


def _warn_of_unknown(given: str, name: str, known: Iterable[str], spell: Callable[[str], str] = str) -> None:
    likely = difflib.get_close_matches(name, known, n=1)
    logger.warning(
        "Ignoring the unknown setting '%s'.%s", given, f" Is it '{spell(likely[0])}'?" if likely else ""
    )


def read_environment(schema: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Settings as text, from `<prefix><NAME>` variables. The working directory's `.env` fills in unset variables."""
    try:
        dotenv.load_dotenv(".env", encoding="utf-8-sig")
    except (OSError, ValueError):
        raise TapError("Cannot read the .env file: it must be readable and saved as UTF-8.") from None
    texts = {
        name: os.environ.get(f"{prefix}{name.upper()}", "").strip("\r\n") for name in schema["properties"]
    }
    return {name: text for name, text in texts.items() if text}


def _typed(name: str, value: Any, types: list[str]) -> Any:
    """Variables are text, and templated files often quote a number too."""
    if isinstance(value, str) and types and "string" not in types:
        value = _parse_text(name, value, types)
    is_whole = isinstance(value, decimal.Decimal) and abs(value) < 10**30 and value == int(value)
    return int(value) if is_whole and "integer" in types else value


def _parse_text(name: str, text: str, types: list[str]) -> Any:
    if "boolean" in types:
        return _BOOLEANS.get(text.strip().lower(), text)
    if "array" in types and not text.lstrip().startswith("["):
        return [item.strip() for item in text.split(",") if item.strip()]
    try:
        return json.loads(text, parse_float=decimal.Decimal)
    except json.JSONDecodeError as error:
        if "integer" in types:
            return text
        raise TapError(f"Invalid settings: {name} is not valid JSON: {error}.") from None


def validated(config: Mapping[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """The config without its unknown, null and empty settings, or one error that lists every fault."""
    known = schema["properties"]
    for name in sorted(config.keys() - known.keys()):
        _warn_of_unknown(name, name.lower(), known)
    given = {
        name: _typed(name, value, known[name].get("type", []))
        for name, value in config.items()
        if name in known and value is not None and value != ""
    }
    faults = [_explain(error) for error in jsonschema.Draft202012Validator(schema).iter_errors(given)]
    if faults:
        raise TapError(f"Invalid settings: {'; '.join(faults)}.")
    return given


def _explain(error: jsonschema.ValidationError) -> str:
    """The validator's own messages quote the value, which may be a secret or hold one."""
    where = ".".join(map(str, error.absolute_path))
    rule: Any = error.validator_value
    if error.validator in ("required", "additionalProperties"):
        return f"{error.message} in {where}" if where else error.message
    if error.validator == "type":
        kinds = [rule] if isinstance(rule, str) else [kind for kind in rule if kind != "null"]
        return f"{where} must be of type {' or '.join(kinds)}"
    if error.validator == "enum":
        given = (
            f", not '{error.instance}'"
            if isinstance(error.instance, str) and len(error.instance) < 40
            else ""
        )
        return f"{where} must be one of {', '.join(filter(None, rule))}{given}"
    if error.validator in ("minimum", "maximum"):
        return f"{where} must be at {'least' if error.validator == 'minimum' else 'most'} {rule}"
    return f"{where} does not have the form that docs/settings.md describes"
