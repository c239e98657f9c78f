"""Which files of a folder belong in its index."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

from retinue import ConfigurationError
from retinue._support.decoding import UnreadableFile, read_text
from retinue._support.extras import needs_extra
from retinue._support.formats import IMAGE_SUFFIXES
from retinue._support.private import PRIVATE, SECRET, is_private, is_secret
from retinue.rag.extractors import is_supported
from retinue.rag.extractors.ocr import why_unavailable

# Patterns, with the folder that they are relative to. The innermost come last.
Rules: TypeAlias = tuple[tuple[str, Any], ...]

_HIDDEN = (".", "~$")


class Listing:
    """A folder's files, leaving out hidden and git-ignored ones. No link is followed.

    Attributes:
        files: Each file to ingest, with its status.
        skipped: Links, protected files and files of an unknown kind, with the reason.
        failed: What could not be looked at, with the reason. Its contents are unknown.
    """

    def __init__(self, root: Path, exclude: Sequence[str] = ()) -> None:
        self.files: dict[str, os.stat_result] = {}
        self.skipped: dict[str, str] = {}
        self.failed: dict[str, str] = {}
        self._excluded = _exclusions(root, exclude)
        self._no_ocr = why_unavailable()
        waiting = [(str(root), _inherited_rules(root))]
        while waiting:
            folder, rules = waiting.pop()
            try:
                waiting += reversed(self._visit(folder, rules))
            except (OSError, UnreadableFile) as error:
                reason = (getattr(error, "strerror", None) or str(error)).lower()
                if folder == str(root):
                    raise UnreadableFile(root, reason) from error
                self.failed[folder] = reason

    def _visit(self, folder: str, rules: Rules) -> list[tuple[str, Rules]]:
        with os.scandir(folder) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
        rules += _rules_in(folder)
        folders = []
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if entry.name.startswith(_HIDDEN):
                continue
            if _is_ignored(entry.path, is_folder, rules + self._excluded):
                continue
            if is_secret(entry.name):
                self.skipped[entry.path] = SECRET
            elif is_folder:
                folders.append((entry.path, rules))
            elif not entry.is_file(follow_symlinks=False):
                self.skipped[entry.path] = "it is a link" if entry.is_symlink() else "it is no file"
            elif not is_supported(entry.name):
                self.skipped[entry.path] = "no extractor reads this kind of file"
            elif entry.name.lower().endswith(IMAGE_SUFFIXES) and self._no_ocr:
                self.skipped[entry.path] = self._no_ocr
            elif is_private(entry.path):
                self.skipped[entry.path] = PRIVATE
            else:
                try:
                    self.files[entry.path] = entry.stat()
                except FileNotFoundError:
                    continue
        return folders


def is_excluded(file: Path, exclude: Sequence[str]) -> bool:
    """Whether patterns leave out a file that is ingested by itself."""
    return _is_ignored(str(file), False, _exclusions(file.parent, exclude))


def _exclusions(root: Path, patterns: Sequence[str]) -> Rules:
    """Git passes over a faulty pattern. Here that would index what was meant to stay out."""
    for pattern in patterns:
        # Under `/app`, the pattern `/app/cache` rightly names `/app/app/cache`.
        is_absolute = pattern.startswith(f"{root}/") and not Path(f"{root}{root}").exists()
        if is_absolute or pattern.startswith(("./", "../")) or not _is_valid(pattern):
            raise ConfigurationError(
                f"The pattern {pattern!r} can match nothing. Write it as in a .gitignore inside "
                "the ingested folder, such as 'drafts/' or '*.log'."
            )
    return _rule(str(root), tuple(patterns)) if patterns else ()


@lru_cache(maxsize=256)
def _rule(folder: str, lines: tuple[str, ...]) -> Rules:
    return ((os.path.join(folder, ""), _spec_class().from_lines(filter(_is_valid, lines))),)


def _is_valid(line: str) -> bool:
    spec_class = _spec_class()
    try:
        spec_class.from_lines([line], backend="simple")
    except ValueError:
        return False
    return True


def _spec_class() -> Any:
    with needs_extra("rag"):
        from pathspec import GitIgnoreSpec
    return GitIgnoreSpec


def _rules_in(folder: str) -> Rules:
    paths = (os.path.join(folder, name) for name in (".git/info/exclude", ".gitignore"))
    texts = [read_text(path) for path in paths if os.path.isfile(path)]
    return _rule(folder, tuple("\n".join(texts).splitlines())) if texts else ()


def _inherited_rules(root: Path) -> Rules:
    """Those of the repository around the root, unless they ignore the very folder asked for."""
    above = [str(folder) for folder in root.parents]
    tops = [at for at, folder in enumerate([str(root), *above]) if os.path.exists(f"{folder}/.git")]
    if not tops:
        return ()
    rules = tuple(rule for folder in reversed(above[: tops[0]]) for rule in _rules_in(folder))
    return () if _is_ignored(str(root), True, rules) else rules


def _is_ignored(path: str, is_folder: bool, rules: Rules) -> bool:
    for base, patterns in reversed(rules):
        verdict = patterns.check_file(path.removeprefix(base) + "/" * is_folder).include
        if verdict is not None:
            return bool(verdict)
    return False
