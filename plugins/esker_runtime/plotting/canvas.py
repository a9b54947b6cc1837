"""Create matplotlib figures, keep their labels legible and literal, and save them."""

import io
import shutil
import tempfile
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from esker.errors import InputError
from esker_runtime.errors import import_optional_dependency

MAX_LABEL_LENGTH = 28
PNG_DPI, SVG_RASTER_DPI = 110, 125
NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


@contextmanager
def translate_backend_errors() -> Iterator[None]:
    """Backends call TeX, Ghostscript and Pillow's codecs, and each has its own exception types."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"matplotlib cannot draw the figure: {error!s:.200}. With its default settings "
            "(matplotlibrc, MPLBACKEND), the formats .png, .svg and .pdf need no other program."
        ) from None


@translate_backend_errors()
def create_figure(width: float, height: float) -> Any:
    """Return a figure without pyplot, so that it needs no display and is garbage-collected."""
    module = import_optional_dependency("matplotlib.figure", "plot")
    return module.Figure((width, height), layout="constrained")


def escape_label(text: str) -> str:
    """Escape user text: in matplotlib, $ starts a formula and a leading _ hides a label."""
    # XML allows neither control characters nor surrogates.
    text = "".join(" " if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)
    return "\u200b" * text.startswith("_") + text.replace("$", r"\$")


def shorten_label(text: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Escape `text`, and elide its middle if it is too long: suffixes often distinguish names."""
    if len(text) > max_length:
        text = f"{text[: max_length // 2]}…{text[1 - max_length // 2 :]}"
    return escape_label(text)


def add_fallback_fonts(figure: Any) -> Any:
    """Give each label the installed fonts that it needs beyond the default one."""
    for label in figure.findobj(import_optional_dependency("matplotlib.text", "plot").Text):
        characters = [c for c in label.get_text() if not c.isascii()]
        if families := list(filter(None, map(_find_fallback_family, characters))):
            label.set_fontfamily(list(dict.fromkeys([*label.get_fontfamily(), *families])))
    return figure


def save_figure(figure: Any, path: str) -> None:
    if Path(path).suffix.lower() == ".svg":
        Path(path).write_text(render_svg(figure), encoding="utf-8")
        return
    # A backend truncates its file before it fails, and pgf writes images beside it.
    with tempfile.TemporaryDirectory() as directory:
        with translate_backend_errors():
            figure.savefig(Path(directory, Path(path).name), dpi=PNG_DPI)
        for file in Path(directory).iterdir():
            shutil.copyfile(file, Path(path).parent / file.name)


def render_svg(figure: Any) -> str:
    """Return an `svg` element whose labels are text, for the viewer to draw with its own fonts."""
    matplotlib, buffer = import_optional_dependency("matplotlib", "plot"), io.StringIO()
    settings = {"svg.fonttype": "none", "svg.image_inline": True}
    with matplotlib.rc_context(settings), warnings.catch_warnings(), translate_backend_errors():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format="svg", dpi=SVG_RASTER_DPI, metadata=NO_METADATA)
    return "<svg" + buffer.getvalue().partition("<svg")[2]


def validate_figure_path(name: str) -> None:
    """Raise unless matplotlib supports the suffix of `name`, and its directory exists."""
    formats, path = create_figure(1, 1).canvas.get_supported_filetypes(), Path(name)
    if path.suffix[1:].lower() not in formats or not path.parent.is_dir():
        raise InputError(
            f'Cannot draw to "{name}". Use a .png, .svg or .pdf file in an existing directory.'
        )


@cache
def _find_fallback_family(character: str) -> str | None:
    """Return None if the default font has `character`, or if no installed font does."""
    fonts = import_optional_dependency("matplotlib.font_manager", "plot")
    if fonts.get_font(fonts.findfont(fonts.FontProperties())).get_char_index(ord(character)):
        return None
    for entry in sorted(fonts.fontManager.ttflist, key=lambda e: ("Sans" not in e.name, e.name)):
        if entry.style != "normal" or entry.name.startswith("Last Resort"):  # only placeholders
            continue
        try:
            if fonts.get_font(fonts.FontPath(entry.fname, entry.index)).get_char_index(
                ord(character)
            ):
                return str(entry.name)
        except OSError, RuntimeError:  # matplotlib's cached list may name a removed font
            continue
    return None
