"""Keeps names from driving the terminal."""


def printable(text: str) -> str:
    """Text with its control characters escaped."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
