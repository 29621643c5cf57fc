"""Names as plain text in each format. They come from file names, so they may hold anything."""

import re
import string
import unicodedata

from cod_jax.metrics.table import printable

__all__ = ["csv_text", "latex_text", "markdown_text", "printable", "slug"]

# Each of these works in any font encoding, so the tables need no fontenc.
_LATEX = {
    **{character: "\\" + character for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[]*`'"},  # They would extend a `\\`, or form a ligature.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "\N{DAGGER}": r"$^\dagger$",
    "\N{PLUS-MINUS SIGN}": r"$\pm$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{MINUS SIGN}": "$-$",
    "\N{UPWARDS ARROW}": r"$\uparrow$",
    "\N{DOWNWARDS ARROW}": r"$\downarrow$",
    "\N{EN DASH}": r"\textendash{}",
    "\N{EM DASH}": r"\textemdash{}",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "ł": r"\l{}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0308\u030a\u030c\u0327", "`'^~=\"rvc", strict=True))
_GREEK = {
    unicodedata.lookup(f"GREEK SMALL LETTER {name.replace('lambda', 'lamda')}"): f"$\\{name}$"
    for name in ("alpha", "beta", "gamma", "delta", "epsilon", "eta", "theta", "lambda", "mu", "rho", "sigma", "tau")
}


def latex_text(text: str) -> str:
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", printable(text))))
    return re.sub(r"-(?=-)", "-{}", escaped)  # Two hyphens would become a dash.


def _latex_character(character: str) -> str:
    if known := _LATEX.get(character) or _GREEK.get(character):
        return known
    if character.isascii():
        return character
    parts = unicodedata.normalize("NFD", character)
    if parts[0] in string.ascii_letters and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}"  # pdfLaTeX would stop at the character itself.


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~&$@#]|:(?=\S)|(?<=www)\.", r"\\\g<0>", printable(text))


def csv_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the text as a formula."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def slug(text: str) -> str:
    """Safe in a file name, a URL and a LaTeX label."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:60]
