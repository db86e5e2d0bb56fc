"""Picture files, labelled by their folders or by a list. They are decoded as they are needed."""

import itertools
import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from trivet.data.block import Block, Deferred
from trivet.data.checks import distinct_names, reading
from trivet.data.dataset import Dataset
from trivet.data.pictures import SUFFIXES, read_picture
from trivet.data.randomness import Epoch, Positions
from trivet.data.sources.files import PathLike, as_path, contents, entries, read_lines
from trivet.data.stages.source import Source, probes
from trivet.data.stages.stage import Reader
from trivet.errors import DataError
from trivet.machine import usable_cores
from trivet.settings import listing, one_of, whole

_UNREADABLE_SUFFIXES = frozenset({".heic", ".heif", ".avif", ".jxl", ".jp2", ".dng", ".cr2", ".nef", ".arw"})
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(
    r"[-+]?\d{1,9}(\.\d*)?(e\+?0?\d)?", re.IGNORECASE
)  # also as numpy.savetxt writes it
_SEPARATORS = " \t,;|\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\N{FULLWIDTH COMMA}"


class _PictureFiles(Source):
    def __init__(
        self,
        kind: str,
        root: Path,
        names: Sequence[str],
        labels: Sequence[int],
        class_names: Sequence[str] | None,
        channels: int,
        workers: int | None,
    ) -> None:
        super().__init__(kind, ("image", "label"), len(names), class_names)
        one_of("channels", channels, (1, 3))
        self.root, self.names, self.channels = root.absolute(), tuple(names), channels
        self.labels = np.array(labels, np.int64)
        self.workers = usable_cores() if workers is None else whole("num_parallel_workers", workers)

    def reader(self, epoch: Epoch) -> Reader:
        def read(positions: Positions) -> Block:
            jobs = [partial(read_picture, self.root / self.names[p], self.channels) for p in positions]
            return Block.from_source([Deferred(jobs, self.workers), self.labels[positions]], positions)

        return read

    def sample_names(self) -> Sequence[str]:
        return self.names

    def content(self) -> Iterable[bytes]:
        yield bytes([self.channels]) + self.labels.tobytes()
        for position in probes(len(self.names)):
            with reading(path := self.root / self.names[position]), path.open("rb") as file:
                yield file.read(1 << 12) + str(path.stat().st_size).encode()


def _composed(name: str) -> str:
    """One spelling for a name, which macOS stores with its accents apart."""
    return unicodedata.normalize("NFC", name)


def number_classes(found: Iterable[str], class_names: Sequence[str], where: Path) -> dict[str, int]:
    """Each found class's place in `class_names`, whatever its letter case where that leaves no doubt."""
    class_names = distinct_names(class_names, "class")
    exact = {_composed(name): place for place, name in enumerate(class_names)}
    folded = {name.casefold(): place for name, place in exact.items()}
    if len(folded) < len(exact):
        folded = {}
    numbers = {name: exact.get(_composed(name), folded.get(_composed(name).casefold(), -1)) for name in found}
    if unknown := [repr(name) for name, place in numbers.items() if place < 0]:
        raise DataError(
            f"{where} has the unknown class {listing(unknown)}. The classes are {listing(class_names, 20)}. "
            "Rename or remove it."
        )
    return numbers


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def files_below(folder: Path, prefix: str = "", above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """The names, after `prefix`, of the files at any depth. A link back up the tree is not followed."""
    above |= {folder.resolve()}
    for entry in entries(folder):
        if not entry.is_dir():
            yield prefix + entry.name
        elif Path(entry.path).resolve() not in above:
            yield from files_below(Path(entry.path), f"{prefix}{entry.name}/", above)


def has_pictures(folder: Path) -> bool:
    return any(_suffix(name) in SUFFIXES for name in files_below(folder))


def picture_paths(path: str) -> list[str]:
    """The pictures at any depth of a folder, or else `path` itself."""
    if not Path(path).is_dir():
        return [path]
    if not (names := [name for name in files_below(Path(path)) if _suffix(name) in SUFFIXES]):
        raise DataError(f"{path} has no pictures; it holds {contents(Path(path))}")
    return [str(Path(path, name)) for name in names]


def _pictures_by_class(root: Path) -> dict[str, list[str]]:
    classes, unreadable = {}, []
    for name in sorted((entry.name for entry in entries(root) if entry.is_dir()), key=_composed):
        files = list(files_below(root / name, f"{name}/", frozenset({root.resolve()})))
        unreadable += [file for file in files if _suffix(file) in _UNREADABLE_SUFFIXES]
        if pictures := [file for file in files if _suffix(file) in SUFFIXES]:
            classes[name] = pictures
    if unreadable:
        warnings.warn(
            f"Left out {len(unreadable)} picture(s) of {root} in formats that Trivet does not read: "
            f"{listing(unreadable, 3)}. Convert them to JPEG or PNG.",
            stacklevel=3,
        )
    if not classes:
        raise DataError(
            f"{root} has no folders of pictures; it holds {contents(root)} "
            "Put the pictures of each class in a folder named after it, such as cats/ and dogs/."
        )
    return classes


class ImageFolderDataset(Dataset):
    """Pictures in one folder for each class: "image" (channels, H, W) uint8 and "label".

    Classes are numbered in order of name. For a validation folder pass the training set's `class_names`, so
    that the numbers agree even if it lacks a class. Decoding uses every core by default.
    """

    def __init__(
        self,
        dataset_dir: PathLike,
        *,
        class_names: Sequence[str] | None = None,
        channels: int = 3,
        shuffle: bool = False,
        num_parallel_workers: int | None = None,
    ) -> None:
        root = as_path(dataset_dir)
        classes = _pictures_by_class(root)
        class_names = [_composed(name) for name in classes] if class_names is None else class_names
        numbers = number_classes(classes, class_names, root)
        names = [name for pictures in classes.values() for name in pictures]
        labels = [numbers[name] for name, pictures in classes.items() for _ in pictures]
        source = _PictureFiles(
            "image folder", root, names, labels, class_names, channels, num_parallel_workers
        )
        super().__init__(source, shuffle)


_PICTURE_SUFFIX = "(?:" + "|".join(map(re.escape, sorted(SUFFIXES))) + ")"
# The path runs to its picture's extension, so that both it and a class name may hold spaces.
# Without a known extension, the label is the last word.
_LIST_LINE = re.compile(
    rf"""(.+?{_PICTURE_SUFFIX})["']?[{_SEPARATORS}]++(.+)|(.+?)[{_SEPARATORS}]++([^{_SEPARATORS}]++)""",
    re.IGNORECASE,
)
# Numbers, further columns and second pictures
_NO_CLASS_NAME = re.compile(rf"^{_NUMBER.pattern}(\s|$)|[\t,;|]|{_PICTURE_SUFFIX}\b", re.IGNORECASE)
# Lines above the first with a file's extension or a final number are headings, such as "path,label".
_ENTRY_SIGN = re.compile(rf"\.[^\W\d]|[{_SEPARATORS}]\d+$")
_LONGEST_LINE = 4096


def mentions_pictures(path: Path) -> bool:
    """Whether a text file starts like a list of pictures, and not like a log or a read-me."""
    with reading(path), path.open("rb") as file:
        return bool(re.search(_PICTURE_SUFFIX.encode(), file.read(_LONGEST_LINE), re.IGNORECASE))


def parse_list(path: Path) -> list[tuple[int, str, str]]:
    """(line number, picture, label) for each entry."""
    lines = [(number, line.strip(_SEPARATORS)) for number, line in read_lines(path)]
    rows = []
    for line_number, line in itertools.dropwhile(lambda entry: not _ENTRY_SIGN.search(entry[1]), lines):
        if not line or line.startswith("# "):
            continue
        if len(line) > _LONGEST_LINE or not (match := _LIST_LINE.fullmatch(line)):
            raise DataError(
                f"{path}:{line_number}: expected a picture's path and a label, got {line[:200]!r}."
            )
        name, label = (part.strip("\"' ") for part in match.groups() if part is not None)
        rows.append((line_number, name.replace("\\", "/"), label))
    if not rows:
        raise DataError(
            f"{path} lists no pictures. Write a path and a label on each line, as in 'cat.jpg 0'."
        )
    return rows


def _refuse_near_doubles(path: Path, rows: Sequence[tuple[int, str, str]]) -> None:
    spellings: dict[str, str] = {}
    for line_number, _, label in rows:
        first = spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if _composed(first) != _composed(label):
            raise DataError(
                f"{path}:{line_number}: the class {label!r} is spelled {first!r} further up. Spell them "
                "alike if they are one class, or pass class_names if they are two."
            )


def number_labels(
    path: Path, rows: Sequence[tuple[int, str, str]], class_names: Sequence[str] | None
) -> tuple[list[int], Sequence[str] | None]:
    if not any(_NO_CLASS_NAME.search(label) for _, _, label in rows):
        found = dict.fromkeys(label for _, _, label in rows)
        if class_names is None:
            _refuse_near_doubles(path, rows)
        class_names = sorted({_composed(name) for name in found}) if class_names is None else class_names
        numbers = number_classes(found, class_names, path)
        return [numbers[label] for _, _, label in rows], class_names
    labels = []
    for line_number, _, label in rows:
        if not _WHOLE_NUMBER.fullmatch(label) or float(label) % 1:
            raise DataError(
                f"{path}:{line_number}: the label {label!r} is not one whole number. "
                "Give each picture one label, and use numbers throughout or names throughout."
            )
        labels.append(int(float(label)))
    return labels, class_names


class ImageListDataset(Dataset):
    """The pictures that a text file lists, a line each: the path, then a class number or a class name.

    Paths start from `root`. By default that is whichever holds the first picture: the list's folder, the
    folder beside it that shares its name (train/ for train.txt), or the working directory.
    """

    def __init__(
        self,
        list_file: PathLike,
        root: PathLike | None = None,
        *,
        class_names: Sequence[str] | None = None,
        channels: int = 3,
        shuffle: bool = False,
        num_parallel_workers: int | None = None,
    ) -> None:
        path = as_path(list_file)
        rows = parse_list(path)
        roots = [path.parent, path.with_suffix(""), Path()] if root is None else [as_path(root)]
        folder = next((folder for folder in roots if _is_file(folder, rows[0][1])), roots[0])
        if missing := [row for row in rows if not _is_file(folder, row[1])]:
            raise DataError(
                f"{path}:{missing[0][0]}: there is no file {folder / missing[0][1]} ({len(missing):,} of "
                f"{len(rows):,} listed are missing). Write the path first on each line, or pass "
                "the pictures' folder as root."
            )
        labels, class_names = number_labels(path, rows, class_names)
        names = [name for _, name, _ in rows]
        source = _PictureFiles(
            "image list", folder, names, labels, class_names, channels, num_parallel_workers
        )
        super().__init__(source, shuffle)


def _is_file(folder: Path, name: str) -> bool:
    return os.path.isfile(folder / name)  # noqa: PTH113 (Path.is_file raises on a name that is too long)
