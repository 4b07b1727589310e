"""``python -m oblong``, the same as the ``oblong`` command."""

from oblong.cli import program

if __name__ == "__main__":
    program()
