
// Words as the search and the marks compare them: case, accents and punctuation do not count.
"use strict";
const UNSPACED = "\\p{sc=Han}\\p{sc=Hiragana}\\p{sc=Katakana}\\p{sc=Thai}\\p{sc=Lao}\\p{sc=Khmer}\\p{sc=Myanmar}";
const IN_WORD = `(?![${UNSPACED}])[\\p{L}\\p{M}\\p{N}]`;
const WORD = {
  unicode: new RegExp(`[${UNSPACED}]\\p{M}*|(?:${IN_WORD})+(?:['‘’‛\\p{Cf}]+(?:${IN_WORD})+)*`, "gu"),
  simple: /\S+/g,
};
const PIECE = 3;

const folded = (text) =>
  text.normalize("NFKD").toLowerCase().replaceAll("ς", "σ").replaceAll("ß", "ss")
    .replace(/['‘’‛ʼ\p{Cf}\u0300-\u036f]/gu, "").replace(/[^\p{L}\p{M}\p{N}]+/gu, " ").trim();

const spelled = (text) => text.normalize("NFKC").toLowerCase().replace(/\s+/g, " ");

// A document may spell an item as JSON does.
const unescaped = (text) =>
  text.replace(/\\u([0-9a-f]{4})/gi, (_, code) => String.fromCharCode(parseInt(code, 16)));

// Near enough to the scan's reading for the marks: tags part words, and entities are signs.
const withoutMarkup = (text) =>
  text.replace(/<\/?[a-z][^<>]*>/gi, " ").replace(/&(#39|#x27|#8217|apos|rsquo);/gi, "'")
    .replace(/&#?\w+;/g, " ").replace(/(?<=\p{L})-\s*\n\s*/gu, "");

function wordsOf(text, mode, masked) {
  const found = text.replace(/\\[nrt]/g, "  ").matchAll(WORD[mode]);
  return Array.from(found, ({ 0: word, index }) => {
    const key = folded(word).replaceAll(" ", "");
    return { key: masked && /^\p{Nd}+$/u.test(key) ? "0" : key, from: index, to: index + word.length };
  }).filter((word) => word.key);
}

// The item's words that lie in a run of `size` words which `matched` has too. A match runs on from
// the question into one ending, so only the endings that share the most count.
function sharedWords(question, endings, matched, size) {
  const runs = (words) =>
    words.slice(size - 1).map((_, at) => words.slice(at, at + size).map((word) => word.key).join(" "));
  const known = new Set(runs(matched));
  const tries = [[], ...endings].map((ending) => {
    const words = [...question, ...ending];
    return new Set(runs(words).flatMap((run, at) => (known.has(run) ? words.slice(at, at + size) : [])));
  });
  const most = Math.max(...tries.map((shared) => shared.size));
  return new Set(tries.filter((shared) => shared.size === most).flatMap((shared) => [...shared]));
}

// A match that fills a blank, was shortened, or has other words before the answer or between the
// choices, is in the item only in pieces.
function sharedPieces(question, endings, matched) {
  const spelt = (words) => ` ${words.map((word) => word.key).join(" ")} `;
  const text = spelt(matched);
  const last = endings.filter((ending) => text.endsWith(spelt(ending)) || text.startsWith(spelt(ending)));
  const answers = last.length && endings.every((ending) => text.includes(spelt(ending))) ? endings : last;
  const pieces = sharedWords(question, endings, matched, Math.min(PIECE, question.length || PIECE));
  return new Set([...pieces, ...answers.flat()]);
}

// For each line of an item, the question first, the spans that it shares with a document's match.
function sharedSpans(lines, match, mode, masked) {
  const [question, ...endings] = lines.map((line) => wordsOf(line, mode, masked));
  const [asGiven, asRead] = [unescaped(match), withoutMarkup(match)].map((text) => {
    const matched = wordsOf(text, mode, masked);
    const whole = sharedWords(question, endings, matched, matched.length);
    return whole.size ? whole : sharedPieces(question, endings, matched);
  });
  const marked = asRead.size > asGiven.size ? asRead : asGiven;
  return [question, ...endings].map((words) => {
    const spans = [];
    words.forEach((word, at) => {
      if (!marked.has(word)) return;
      if (marked.has(words[at - 1])) spans.at(-1).to = word.to;
      else spans.push({ ...word });
    });
    return spans;
  });
}
