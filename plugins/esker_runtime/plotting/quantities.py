"""Format numbers, times, durations and limits for people."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

DIGIT_COUNT = 6
MAX_DIGIT_COUNT = 17


def format_number(value: Any, scale: float = math.inf) -> str:
    """Show 6 significant digits, and more if the number is large compared with `scale`."""
    if not isinstance(value, float):
        return str(value)
    ratio = abs(value) / scale if scale else math.inf
    extra_count = math.log10(ratio) if ratio > 1 else 0
    return f"{value:.{int(min(DIGIT_COUNT + extra_count, MAX_DIGIT_COUNT))}g}"


def format_nested(data: Any) -> str:
    """Format each number in dicts and lists."""
    data = data.tolist() if hasattr(data, "tolist") else data
    if isinstance(data, dict):
        return "{" + ", ".join(f"{k}: {format_nested(v)}" for k, v in data.items()) + "}"
    if isinstance(data, list | tuple):
        return f"[{', '.join(map(format_nested, data))}]"
    return format_number(data)


def format_time(unix_time: float, timespec: str = "seconds") -> str:
    """Return ISO 8601, in local time with its offset."""
    return datetime.fromtimestamp(unix_time, UTC).astimezone().isoformat(timespec=timespec)


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else "1 s"
    if seconds < 60:
        return f"{seconds:.3g} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def format_limit(limit: Mapping[str, Any]) -> str:
    relations = {"min": ">=", "max": "<=", "equals": "="}
    return ", ".join(f"{sign} {limit[key]:.15g}" for key, sign in relations.items() if key in limit)


def format_estimate(value: float, standard_error: float) -> str:
    """Return the 95% interval, rounded to two digits of its half-width."""
    margin = 2 * standard_error
    digits = 1 - math.floor(math.log10(margin)) if 0 < margin < math.inf else 300
    numbers = round(value, digits) + 0.0, round(margin, digits)
    is_short = 0 < digits <= DIGIT_COUNT and abs(value) < 10**DIGIT_COUNT
    return " ± ".join(f"{x:.{digits}f}" if is_short else format_number(x) for x in numbers)
