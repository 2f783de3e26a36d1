package words

// Splits a text into words.
func Split(text string) []string { return strings.Fields(text) }

func Join(words []string string {
