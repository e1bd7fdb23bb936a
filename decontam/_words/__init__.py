"""From UTF-8 to words: `tables` say what each character becomes, `fold` normalises a text with
them, `split` cuts the result into words, and `hashes` hashes those. `markup` and `signs` give other
views of the text."""
