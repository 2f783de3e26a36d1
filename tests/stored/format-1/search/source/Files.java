class Files {
    /** Reads all the lines of a file. */
    List<String> readLines(BufferedReader reader) {
        return reader.lines().toList();
    }

    /** Deletes a file if it is empty. */
    boolean deleteIfEmpty(File file) {
        return file.length() == 0 && file.delete();
    }
}
