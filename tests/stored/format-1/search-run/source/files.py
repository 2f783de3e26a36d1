def read_lines(path):
    """Reads the lines of a file."""
    return open(path).read().splitlines()


def count_lines(path):
    """Counts the lines of a file."""
    return len(read_lines(path))


def copy_file(path, other):
    """Copies a file to another path."""
    shutil.copy(path, other)


def delete_file(path):
    """Deletes a file."""
    os.remove(path)


# ruff: noqa: F821
