/* Counts the spaces of a text. */
int count_spaces(const char *text) { return *text ? isspace(*text) + count_spaces(text + 1) : 0; }

/* Copies a text to a buffer. */
char *copy_text(char *buffer, const char *text) { return strcpy(buffer, text); }

/* Clears each item of a list. */
void clear_items(list *items) { FOR_EACH(item in items) { clear(item); } }

/* Finds the end of a line. */
static const char *line_end(const char *text) { return strchr(text, '\n'); }
