"""Pinfold's logger. Most processes log nothing, and `logging` is slow to import."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logging import Logger


def logger() -> "Logger":
    import logging

    return logging.getLogger("pinfold")
