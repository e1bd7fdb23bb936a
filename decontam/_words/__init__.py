"""From UTF-8 to words: `tables` say what each character becomes, `fold` normalises a text
with them, and `split` cuts the result into words. `markup` and `numbers` give other views of it."""
