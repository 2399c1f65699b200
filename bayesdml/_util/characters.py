"""Spell symbols such as θ for outputs that cannot hold them: old code pages, and LaTeX."""

import re
import sys
import unicodedata

# Character: (plain text, LaTeX that needs no package).
_SYMBOLS = {
    "−": ("-", "$-$"),
    "–": ("-", "--"),
    "—": ("--", "---"),
    "‘": ("'", "`"),
    "’": ("'", "'"),
    "“": ('"', "``"),
    "”": ('"', "''"),
    "…": ("...", r"\ldots{}"),
    "′": ("'", "$'$"),
    "†": ("+", r"$^\dagger$"),
    "±": ("+/-", r"$\pm$"),
    "×": ("x", r"$\times$"),
    "·": ("*", r"$\cdot$"),
    "≤": ("<=", r"$\leq$"),
    "≥": (">=", r"$\geq$"),
    "≠": ("!=", r"$\neq$"),
    "≈": ("~", r"$\approx$"),
    "→": ("->", r"$\rightarrow$"),
    "∞": ("inf", r"$\infty$"),
    "√": ("sqrt", r"$\surd$"),
    "∂": ("d", r"$\partial$"),
    "ℓ": ("l", r"$\ell$"),
    "°": ("deg", r"$^\circ$"),
    "£": ("GBP", r"\pounds{}"),
    "€": ("EUR", r"\texteuro{}"),
    "¥": ("JPY", r"\textyen{}"),
    "ß": ("ss", r"\ss{}"),
    "æ": ("ae", r"\ae{}"),
    "Æ": ("AE", r"\AE{}"),
    "ø": ("o", r"\o{}"),
    "Ø": ("O", r"\O{}"),
    "ł": ("l", r"\l{}"),
    "Ł": ("L", r"\L{}"),
    "ı": ("i", r"\i{}"),
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)
_GREEK = re.compile(r"GREEK (SMALL|CAPITAL) LETTER ([A-Z]+)")
# LaTeX has no command for the Greek letters that look like Latin ones.
_LIKE_LATIN = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))
_SCRIPTS = {"<super>": "^", "<sub>": "_"}
_SYNTAX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After the line break that ends a row, "[" and "*" would be read as its options.
    **{character: f"{{{character}}}" for character in "[*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def printable(text: str) -> str:
    """Spell out the characters that standard output cannot encode: θ becomes "theta"."""
    return re.sub(r"[^\x00-\x7f]", lambda match: _plain(match[0]), text)


def printable_markup(text: str) -> str:
    """The same for HTML and Markdown, where a character reference loses nothing."""
    return text.encode(_encoding(), "xmlcharrefreplace").decode(_encoding())


def latex(text: str) -> str:
    """Plain text as LaTeX. Scripts that need a font package, such as Chinese, stay as they are."""
    return re.sub(r"(?s).[\u0300-\u036f]*", lambda match: _latex(match[0]), text)


def _encoding() -> str:
    return getattr(sys.stdout, "encoding", None) or "utf-8"


def _plain(character: str) -> str:
    if character.encode(_encoding(), "ignore"):
        return character
    if character in _SYMBOLS:
        return _SYMBOLS[character][0]
    if name := _greek_name(character):
        return name
    simpler = unicodedata.normalize("NFKD", character)
    if simpler != character or character in _ACCENTS:
        return "".join(_plain(part) for part in simpler if part not in _ACCENTS)
    return character.encode("ascii", "backslashreplace").decode()


def _latex(letter: str) -> str:
    """One character, with any accents that follow it."""
    letter = unicodedata.normalize("NFC", letter)
    if letter.isascii():
        return _SYNTAX.get(letter, letter)
    if letter in _SYMBOLS:
        return _SYMBOLS[letter][1]
    parts = unicodedata.normalize("NFD", letter)
    if len(parts) > 1:
        base = _latex(parts[:-1])
        known = parts[-1] in _ACCENTS and base.isascii()
        return f"\\{_ACCENTS[parts[-1]]}{{{base}}}" if known else letter
    if name := _greek_name(letter):
        return _LIKE_LATIN.get(letter, f"$\\{name}$")
    simpler = unicodedata.normalize("NFKC", letter)
    if simpler == letter:
        return letter
    script = _SCRIPTS.get(unicodedata.decomposition(letter).partition(" ")[0])
    return f"${script}{{{latex(simpler).strip('$')}}}$" if script else latex(simpler)


def _greek_name(character: str) -> str | None:
    found = _GREEK.fullmatch(unicodedata.name(character, ""))
    if found is None or not "Α" <= character <= "ω":
        return None
    name = found[2].lower().replace("lamda", "lambda")
    return name if found[1] == "SMALL" else name.title()
