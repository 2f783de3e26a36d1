package text

// CountWords counts the words of a line.
func CountWords(line string) int {
	return len(strings.Fields(line))
}
