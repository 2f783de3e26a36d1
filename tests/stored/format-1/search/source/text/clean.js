/** Deletes some letters of a text. */
function cleanText(text) {
  text = text.replace('a', '').trim();
  text = text.replace('b', '').trim();
  text = text.replace('c', '').trim();
  text = text.replace('d', '').trim();
  text = text.replace('e', '').trim();
  text = text.replace('f', '').trim();
  text = text.replace('g', '').trim();
  text = text.replace('h', '').trim();
  text = text.replace('i', '').trim();
  text = text.replace('j', '').trim();
  return text;
}
