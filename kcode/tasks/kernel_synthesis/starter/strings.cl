// Model-written for kcode: strings and searching.

kernel void to_upper(global char *text, int len) {
  int i = get_global_id(0);
  if (i < len && text[i] >= 'a' && text[i] <= 'z') {
    text[i] -= 'a' - 'A';
  }
}

kernel void utf8_starts(global const uchar *bytes, global int *starts) {
  int i = get_global_id(0);
  starts[i] = (bytes[i] & 0xc0) != 0x80;
}

kernel void string_lengths(global const char *pool, global const int *offsets, global int *lengths) {
  int s = get_global_id(0);
  int len = 0;
  while (pool[offsets[s] + len]) {
    len++;
  }
  lengths[s] = len;
}

kernel void hex_encode(global const uchar *bytes, constant char *digits, global char *hex) {
  int i = get_global_id(0);
  hex[2 * i] = digits[bytes[i] >> 4];
  hex[2 * i + 1] = digits[bytes[i] & 0xf];
}

kernel void count_words(global const uchar *text, global int *words) {
  int i = get_global_id(0);
  if (text[i] > ' ' && (i == 0 || text[i - 1] <= ' ')) {
    atomic_inc(words);
  }
}

kernel void find_substring(global const char *text, constant char *pattern, global int *first, int text_len, int pattern_len) {
  int start = get_global_id(0);
  if (start + pattern_len > text_len) {
    return;
  }
  for (int k = 0; k < pattern_len; k++) {
    if (text[start + k] != pattern[k]) {
      return;
    }
  }
  atomic_min(first, start);
}

kernel void binary_search(global const int *sorted, global const int *queries, global int *found, int n) {
  int q = get_global_id(0);
  int key = queries[q];
  int lo = 0;
  int hi = n;
  while (lo < hi) {
    int mid = lo + (hi - lo) / 2;
    if (sorted[mid] < key) {
      lo = mid + 1;
    } else {
      hi = mid;
    }
  }
  found[q] = lo < n && sorted[lo] == key ? lo : -1;
}

kernel void parse_integers(global const char *text, global const int *starts, global long *values) {
  int field = get_global_id(0);
  global const char *p = text + starts[field];
  bool negative = *p == '-';
  if (negative || *p == '+') {
    p++;
  }
  long value = 0;
  while (*p >= '0' && *p <= '9') {
    value = value * 10 + (*p++ - '0');
  }
  values[field] = negative ? -value : value;
}

kernel void format_decimal(global const uint *values, global char *text, int width) {
  int i = get_global_id(0);
  uint rest = values[i];
  int p = width;
  do {
    text[i * width + --p] = '0' + rest % 10;
    rest /= 10;
  } while (rest > 0 && p > 0);
  while (p > 0) {
    text[i * width + --p] = ' ';
  }
}

kernel void edit_distance(global const char *words, constant char *query, global int *result, int word_len, int query_len) {
  int id = get_global_id(0);
  int row[33];
  int m = min(query_len, 32);
  for (int j = 0; j <= m; j++) {
    row[j] = j;
  }
  for (int i = 0; i < word_len; i++) {
    int diagonal = row[0];
    row[0] = i + 1;
    for (int j = 1; j <= m; j++) {
      int replace = diagonal + (words[id * word_len + i] != query[j - 1]);
      diagonal = row[j];
      row[j] = min(replace, min(row[j], row[j - 1]) + 1);
    }
  }
  result[id] = row[m];
}

kernel void run_automaton(global const uchar *text, global const int *lines, global const ushort *transitions, constant uchar *accepting, global uchar *matched) {
  int line = get_global_id(0);
  int state = 0;
  for (int p = lines[line]; p < lines[line + 1] && !accepting[state]; p++) {
    state = transitions[state * 256 + text[p]];
  }
  matched[line] = accepting[state];
}

kernel void reverse_complement(global const char *dna, global char *out, int len) {
  int i = get_global_id(0);
  char base = 'N';
  switch (dna[i]) {
    case 'A':
      base = 'T';
      break;
    case 'C':
      base = 'G';
      break;
    case 'G':
      base = 'C';
      break;
    case 'T':
      base = 'A';
      break;
  }
  out[len - 1 - i] = base;
}

kernel void align_diagonal(global const char *a, global const char *b, global int *score, global int *best, int rows, int cols, int diagonal, int gap) {
  int i = get_global_id(0) + 1;
  int j = diagonal - i;
  if (i > rows || j < 1 || j > cols) {
    return;
  }
  int pitch = cols + 1;
  int cell = i * pitch + j;
  int match = score[cell - pitch - 1] + (a[i - 1] == b[j - 1] ? 2 : -1);
  int skip = max(score[cell - 1], score[cell - pitch]) - gap;
  score[cell] = max(0, max(match, skip));
  atomic_max(best, score[cell]);
}

kernel void longest_back_reference(global const uchar *data, global int2 *matches, int n, int window) {
  int pos = get_global_id(0);
  int2 best = (int2)(0, 0);
  for (int from = max(0, pos - window); from < pos; from++) {
    int len = 0;
    while (pos + len < n && len < 255 && data[from + len] == data[pos + len]) {
      len++;
    }
    if (len >= 3 && len >= best.y) {
      best = (int2)(pos - from, len);
    }
  }
  matches[pos] = best;
}
