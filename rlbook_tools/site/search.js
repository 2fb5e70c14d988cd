// The index is a script, loaded on first use: a page that is opened from disk may not fetch a file.
const root = document.currentScript.dataset.root;
const query = document.getElementById("query");
const hits = document.getElementById("hits");
let loading;

function search() {
  const words = query.value.toLowerCase().split(/\s+/).filter(Boolean);
  const count = (text, word) => text.toLowerCase().split(word).length - 1;
  const found = SECTIONS.map(([href, page, heading, text]) => {
    const scores = words.map((word) => 10 * count(heading, word) + count(page, word) + Math.sqrt(count(text, word)));
    return { href, page, heading, text, score: scores.reduce((a, b) => a * b, 1) };
  }).filter((section) => section.score);
  hits.replaceChildren(...found.sort((a, b) => b.score - a.score).slice(0, 20).map((hit) => item(hit, words[0])));
  if (!found.length) hits.textContent = "No section has all of these words.";
  hits.hidden = !words.length;
}

function item({ href, page, heading, text }, word) {
  const link = document.createElement("a");
  link.href = root + href;
  link.textContent = page === heading ? page : `${page} › ${heading}`;
  const start = Math.max(text.toLowerCase().indexOf(word) - 60, 0);
  const entry = document.createElement("li");
  entry.append(link, `${start ? "…" : ""}${text.slice(start, start + 170)}…`);
  return entry;
}

query.addEventListener("input", () => {
  loading ??= new Promise((onload) => {
    document.head.append(Object.assign(document.createElement("script"), { src: `${root}search-index.js`, onload }));
  });
  loading.then(search);
});
query.addEventListener("keydown", ({ key }) => key === "Enter" && hits.querySelector("a")?.click());
document.addEventListener("keydown", ({ key }) => key === "Escape" && (hits.hidden = true));
document.addEventListener("click", ({ target }) => (hits.hidden = target !== query || !query.value));

const contents = document.getElementById("contents");
contents.scrollTop = (contents.querySelector("[aria-current]")?.offsetTop ?? 0) - 200;
