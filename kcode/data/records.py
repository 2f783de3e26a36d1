"""The one reader of record files: JSON Lines, a JSON array, CSV, TSV, gzip of those, and Parquet.

Files are streamed, so a caller that checks each record as it comes stops at the first bad one.
Text is UTF-8.
"""

import contextlib
import csv
import dataclasses
import functools
import gzip
import itertools
import json
import re
import reprlib
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from kcode.data.limits import MAX_BYTES, Budget, metered_text
from kcode.errors import InputError
from kcode.judging.values import integer

MAX_RECORD_CHARACTERS = 16_000_000
EXTENSIONS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")

_FORMATS = "JSON Lines, a JSON array, .csv, .tsv or .parquet"
_BATCH_BYTES = 500_000_000
_AHEAD = 8192  # Characters of JSON that are loaded before a record is tried.
_SHORT_FIELDS = re.compile(r'(?: *"\w+": *(?:0|[1-9][0-9]{0,20}|"[\w /.-]{0,99}"), *)+')
_NOT_SPACE = re.compile(r"\S")


@dataclasses.dataclass(frozen=True)
class Record:
    """One row of a file. Field names match in any letter case, with `-` or a space for `_`.

    >>> Record({"Task ID": 11}, "tasks.csv, line 2").require("task_id", "id")
    11
    """

    fields: Mapping[str, Any]
    where: str
    in_table: bool = False
    fault: str = ""  # Why it was not read. It then has at most some short fields, such as its id.

    def find(self, *names: str) -> str | None:
        """The file's own spelling of the first of `names` that is there and not null.

        A table cannot say null, so there an empty cell gives way to a later name's filled one.
        """
        empty = None
        for name in names:
            found = [key for key in self.fields if _folded(key) == _folded(name)]
            if len(found) > 1 and name in found:
                found = [name]
            if len(found) > 1:
                raise self.error(f"the fields {found} are all `{name}`; rename all but one.")
            if found and self.in_table and not self.fields[found[0]].strip():
                empty = empty or found[0]
            elif found and self.fields[found[0]] is not None:
                return found[0]
        return empty

    def get(self, *names: str) -> Any:
        """The value of the first of `names` that is there, or None."""
        name = self.find(*names)
        return None if name is None else self.fields[name]

    def has(self, *names: str) -> bool:
        """Whether `get` gives something other than None or blank text."""
        value = self.get(*names)
        return bool(value.strip()) if isinstance(value, str) else value is not None

    def require(self, *names: str, flag: str | None = None) -> Any:
        """As `get`, but absence is an error, which offers `flag` as the way to pick a field."""
        value = self.get(*names)
        if value is None:
            raise self.missing(names, flag)
        return value

    def text(self, *names: str, flag: str | None = None) -> str:
        """As `require`, for a field that must be a string."""
        value = self.require(*names, flag=flag)
        if not isinstance(value, str):
            other = f", or pick another field with {flag}" if flag else ""
            raise self.error(
                f"`{self.find(*names)}` is {reprlib.repr(value)}; make it a string{other}."
            )
        try:
            value.encode()
        except UnicodeEncodeError as error:  # JSON can spell it, and tokenizers crash on it.
            raise self.error(
                f"`{self.find(*names)}` holds half a character, {value[error.start]!a}; remove it."
            ) from None
        return value

    def key(self, *names: str) -> str:
        """An id or a label as text, so that 11, "11" and the 11.0 of a data frame are the same."""
        value = self.require(*names)
        if type(value) not in (str, int, float) or value != value or not self.has(*names):
            raise self.error(
                f"`{self.find(*names)}` is {reprlib.repr(value)}; give a name or a number."
            )
        return re.sub(r"^(-?[0-9]+)\.0$", r"\1", str(value).strip())

    def missing(self, names: Sequence[str], flag: str | None = None) -> InputError:
        """The error for a record that has none of `names`."""
        has = [f"{key} (null)" if value is None else key for key, value in self.fields.items()]
        listed = ", ".join(name[:40] for name in has[:20]) + (", ..." if has[20:] else "")
        way_out = f"Add it, or pick another field with {flag}." if flag else "Add it."
        if self.in_table:
            way_out += " A table's first row must name its columns; remove any rows above that one."
        for key, value in self.fields.items():
            if isinstance(value, list) and value and isinstance(value[0], dict):
                way_out += f" If the records are inside `{key}`, save that list as the file."
                break
        return self.error(f"no field `{names[0]}`; it has {listed or 'no fields'}. {way_out}")

    def error(self, message: str) -> InputError:
        return InputError(f"{self.where}: {message}")


def extension(path: Path) -> str:
    """The lower-case extension that tells a file's format, beneath any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_records(path: Path, skips_large: bool = False) -> Iterator[Record]:
    """The records of a file, in order, for a caller that keeps them: their total has a limit.

    Any extension but a table's is read as JSON. If `skips_large`, a record of JSON Lines or Parquet
    that is over the limit has a `fault`, and does not stop the reading.
    """
    return _records(path, lambda where: None, is_held=True, skips_large=skips_large)


def stream_records(
    path: Path, on_blank: Callable[[str], None], list_field: str | None = None
) -> Iterator[Record]:
    """As `read_records`, of a file of any size, for a caller that keeps none.

    A table's row that has nothing in it is no record, and `on_blank` is told where it is. With a
    `list_field`, a list in a JSON array is a record of that one field.
    """
    return _records(path, on_blank, is_held=False, list_field=list_field)


def _records(
    path: Path,
    on_blank: Callable[[str], None],
    is_held: bool,
    list_field: str | None = None,
    skips_large: bool = False,
) -> Iterator[Record]:
    kind = extension(path)
    if kind in (".xlsx", ".xls", ".ods", ".zip", ".tar", ".bz2", ".xz", ".zst", ".arrow", ".pkl"):
        raise InputError(f"{path}: {kind} files are not read; save the records as {_FORMATS}.")
    try:
        with path.open("rb") as file, contextlib.ExitStack() as stack:
            is_table, is_gzip = kind in (".csv", ".tsv"), path.suffix.lower() == ".gz"
            budget = Budget(path, is_held, file.tell if is_gzip and kind != ".parquet" else None)
            if kind == ".parquet":
                yield from _parquet(file, path, on_blank, budget, skips_large)
                return
            content = stack.enter_context(gzip.GzipFile(fileobj=file)) if is_gzip else file
            # Line ends inside a table's quoted cells are data, so they are not translated.
            stream = metered_text(content, budget, newline="" if is_table else None)
            yield from (
                _table(stream, path, on_blank, budget)
                if is_table
                else _json(stream, path, budget, list_field, skips_large)
            )
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text (byte {error.object[error.start]:#04x} cannot be read); "
            "save it as UTF-8. A gzip file's name must end in .gz, a Parquet file's in .parquet."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(
            f"{path} is not a whole gzip file ({error}); copy it again, or drop .gz from its name."
        ) from None
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror or error}. Give the path of a readable file."
        ) from None


def _folded(name: str) -> str:
    return name.strip().casefold().replace("-", "_").replace(" ", "_")


class _TooLarge(InputError):
    def __init__(self, where: str) -> None:
        super().__init__(
            f"{where}: the record is longer than the limit of {MAX_RECORD_CHARACTERS:,} "
            "characters; shorten or remove it."
        )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"the field `{name}` occurs twice")
        fields[name] = value
    return fields


_decoder = functools.partial(json.JSONDecoder, object_pairs_hook=_without_repeats)


class _JsonCursor:
    """A place in a stream of JSON, which loads more text as a record needs it."""

    def __init__(self, stream: TextIO, path: Path) -> None:
        self._stream, self._path = stream, path
        self._text, self._at, self._line, self._ended = "", 0, 1, False
        self._decoder = _decoder()

    @property
    def where(self) -> str:
        return f"{self._path}, line {self._line}"

    def peek(self) -> str:
        """Skips white space, and gives the next character, or "" at the end."""
        while True:
            match = _NOT_SPACE.search(self._text, self._at)
            self._move(match.start() if match else len(self._text))
            if self._ended or len(self._text) - self._at > _AHEAD:
                return match[0] if match else ""
            self._load()

    def _load(self) -> None:
        """At least doubles what lies ahead, so that reading a long record again stays linear."""
        parts = [self._text[self._at :]]
        parts.append(self._stream.read(max(len(parts[0]), _AHEAD)))
        self._text, self._at, self._ended = "".join(parts), 0, not parts[-1]

    def _decoded(self) -> tuple[Any, int]:
        while True:
            try:
                return self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError:
                if self._ended or len(self._text) - self._at > MAX_RECORD_CHARACTERS + 64:
                    raise
            except ValueError:  # Perhaps of a very long integer. Looking at each slows a file down.
                if self._decoder.parse_int is integer:
                    raise
                self._decoder = _decoder(parse_int=integer)
                continue
            self._load()

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def record(self, number: int | None = None, list_field: str | None = None) -> Record:
        first = self.peek()
        where = self.where + (f", record {number}" if number else "")
        if first != "{" and not (first == "[" and list_field):
            start = self._text[self._at : self._at + 30].partition("\n")[0]
            raise InputError(
                f"{where}: expected a JSON object, found {repr(start) if first else 'the end'}. "
                f"The file must be {_FORMATS}."
            )
        try:
            fields, end = self._decoded()
        except json.JSONDecodeError as error:
            ran_off = error.msg.startswith("Unterminated") and not self._ended
            if ran_off or error.pos - self._at > MAX_RECORD_CHARACTERS:
                raise _TooLarge(where) from None
            line = self._line + self._text.count("\n", self._at, error.pos)
            raise InputError(
                f"{where}: not valid JSON ({error.msg.removesuffix(' at')} at line {line}, "
                f"column {error.colno}); mend or remove the record."
            ) from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{where}: {error}; mend or remove the record.") from None
        if end - self._at > MAX_RECORD_CHARACTERS:
            raise _TooLarge(where)
        self._move(end)
        return Record(fields if first == "{" else {str(list_field): fields}, where)

    def line(self) -> Record:
        """As `record`, but one on a line of its own is passed over if it is too large."""
        try:
            return self.record()
        except _TooLarge as error:
            if "\n" in self._text[self._at : self._at + MAX_RECORD_CHARACTERS]:
                raise
            start = _SHORT_FIELDS.match(self._text, self._at + 1)
            fields = json.loads(f"{{{start[0].rstrip(', ')}}}") if start else {}
            record = Record(fields, self.where, fault=str(error))
        while (end := self._text.find("\n", self._at)) < 0 and not self._ended:
            self._at = len(self._text)
            self._load()
        self._move(len(self._text) if end < 0 else end)
        return record

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to


def _json(
    stream: TextIO, path: Path, budget: Budget, list_field: str | None, skips_large: bool
) -> Iterator[Record]:
    """Objects one after another, on a line each or not, and arrays of them."""
    cursor = _JsonCursor(stream, path)
    while cursor.peek():
        budget.add(entries=1)
        if cursor.take("\ufeff"):  # `cat` leaves one where each file began.
            continue
        if not cursor.take("["):
            yield cursor.line() if skips_large else cursor.record()
            continue
        for number in itertools.count(1):
            if cursor.take("]"):
                break
            budget.add(entries=int(number > 1))
            yield cursor.record(number, list_field)
            if not cursor.take(",") and cursor.peek() != "]":
                raise InputError(
                    f"{cursor.where}: expected `,` or `]` after record {number}; "
                    "mend the array, or copy the file again if it was cut short."
                )


def _table(
    stream: TextIO, path: Path, on_blank: Callable[[str], None], budget: Budget
) -> Iterator[Record]:
    start, size = 1, 0  # Of the row being read, which may span lines.

    def lines() -> Iterator[str]:
        nonlocal size
        while line := stream.readline(MAX_RECORD_CHARACTERS + 1):
            size += len(line)
            if size > MAX_RECORD_CHARACTERS:
                raise _TooLarge(f"{path}, line {start}")
            yield line

    source, opening = lines(), []
    for line in source:
        opening.append(line)
        if line.strip():
            break
        budget.add(entries=1)
    # Spreadsheets in much of the world write semicolons into a .csv file.
    delimiters = "\t,;" if extension(path) == ".tsv" else ",;\t"
    first = "".join(opening[-1:])
    delimiter = max(delimiters, key=first.count)
    if declared := re.fullmatch(r"sep=([^\w\s\"]|\t)\s*", first):  # Excel's way to name it.
        delimiter, opening[-1] = declared[1], "\n"
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    is_spaced = 0 < first.count(delimiter) == first.count(f"{delimiter} ")

    def tidied(line: str) -> str:
        return _unspaced(line, delimiter, rows.line_num >= start) if is_spaced else line

    source = map(tidied, itertools.chain(opening, source))
    rows = csv.reader(source, delimiter=delimiter, strict=True)
    header: list[str] = []
    try:
        for row in rows:
            where, start, size = f"{path}, line {start}", rows.line_num + 1, 0
            budget.add(entries=int(bool(header)))
            if not any(cell.strip() for cell in row):
                if header and row:
                    on_blank(where)
            elif not header:
                header = [cell.strip() for cell in row]
            elif row[1:] and [row[0].strip('\ufeff" '), *map(str.strip, row[1:])] == header:
                continue  # `cat` leaves one where each file began.
            elif any(cell.strip() for cell in row[len(header) :]):
                raise InputError(
                    f"{where}: {len(row)} cells under a header of {len(header)}. The first row "
                    f"must name the columns, and a cell that holds {delimiter!r} needs quotes."
                )
            else:
                cells = [(name, cell) for name, cell in zip(header, row, strict=False) if name]
                if len(dict(cells)) < len(cells):
                    raise InputError(f"{path}: the header {header} repeats a name; rename one.")
                yield Record(dict(cells), where, in_table=True)
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start}: the row is malformed ({error}); put its cells in double "
            "quotes, and double any quote inside them."
        ) from None


def _unspaced(line: str, delimiter: str, in_quotes: bool) -> str:
    """Without the space after each delimiter. Any further spaces may be indentation, and stay."""
    after = f"(?<={re.escape(delimiter)})"
    pattern = f'(?:^|{after} *+)("(?:[^"]++|"")*+"?)|{after} '
    return re.sub(pattern, r"\1", '"' * in_quotes + line)[in_quotes:]


def _parquet(
    file: BinaryIO, path: Path, on_blank: Callable[[str], None], budget: Budget, skips_large: bool
) -> Iterator[Record]:
    import pyarrow
    from pyarrow import parquet

    try:
        table, number = parquet.ParquetFile(file), 0
        sizes = [_group_size(table.metadata.row_group(n)) for n in range(table.num_row_groups)]
        budget.check(sum(sizes), table.metadata.num_rows)
        if (largest := max([1, *sizes])) > MAX_BYTES:
            raise InputError(
                f"{path} has a row group of over {MAX_BYTES:,} bytes; save it with smaller ones."
            )
        # Each row of a batch may repeat one stored value, which is at most its group's size.
        for batch in table.iter_batches(batch_size=max(1, min(64, _BATCH_BYTES // largest))):
            for index in range(len(batch)):
                number, row = number + 1, batch.slice(index, 1)
                where, fault = f"{path}, row {number}", ""
                if (size := row.nbytes) > MAX_RECORD_CHARACTERS:
                    if not skips_large:
                        raise _TooLarge(where)
                    short = [n for n, column in enumerate(row.columns) if column.nbytes < 100]
                    row, fault = row.select(short), str(_TooLarge(where))
                budget.add(size, entries=1)
                fields = {name: values[0] for name, values in row.to_pydict().items()}
                if fault or any(value is not None for value in fields.values()):
                    yield Record(fields, where, fault=fault)
                else:
                    on_blank(where)
    except OverflowError as error:
        raise InputError(f"{path}, row {number}: {error}; drop that column.") from None
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(
            f"{path} is not a whole Parquet file ({error}); copy it again, or give it the "
            "extension of its format."
        ) from None


def _group_size(group: Any) -> int:
    """A row group's bytes. A run of equal values is stored in a few, so each counts as one."""
    columns = map(group.column, range(group.num_columns))
    return sum(max(column.total_uncompressed_size, column.num_values) for column in columns)
